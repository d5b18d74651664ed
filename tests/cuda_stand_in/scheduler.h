#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "tests/cuda_stand_in/control.h"

namespace coppice::stand_in {

struct Task;
using TaskPointer = std::shared_ptr<Task>;

// Unfinished tasks that run in the order of their issue, on whichever streams: a communicator's.
using Lane = std::deque<TaskPointer>;

// A kernel, copy or library call, with its arguments frozen. Each run starts from a fresh copy.
struct Work {
  // Returns false while it waits for another process, and is then called again later.
  std::function<bool()> step;
  std::vector<const void*> blocks;  // The allocations that it is known to use.
  std::shared_ptr<Lane> lane;
};

struct Task {
  Work work;
  int device = 0;
  uint64_t number = 0;
  bool done = false;
  int queries = 0;
  std::vector<TaskPointer> before, after;
  int unfinished_before = 0;
  uint64_t needed_in = 0, skipped_in = 0;  // Numbers of passes.
};

// The graph of queued work, over all streams. Needs the process's lock.
class Scheduler {
 public:
  void SetSchedule(Schedule schedule, uint64_t seed);

  // Null and finished entries in `before` are ignored.
  TaskPointer Add(Work work, int device, std::vector<TaskPointer> before);

  // Runs what can run towards `target`, without blocking. Returns whether it is done (or null).
  bool Advance(const TaskPointer& target);

  // A task that follows everything queued on `device`.
  TaskPointer AfterEverythingOn(int device);

 private:
  void MarkNeeded(Task& target);
  TaskPointer PickReady();
  void Finish(const TaskPointer& task);

  Schedule schedule_ = Schedule::kLazy;
  uint64_t random_ = 0;
  uint64_t added_ = 0, finished_ = 0, pass_ = 0;
  std::vector<TaskPointer> ready_;
};

// A well-mixed function of `value` (SplitMix64's).
uint64_t Scramble(uint64_t value);

}  // namespace coppice::stand_in
