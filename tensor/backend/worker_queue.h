#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>

#include "base/thread.h"

namespace coppice {

// Runs tasks in order on one thread. Once a task throws, the rest are skipped until wait_for() has
// reported the failure, since they would work on what that task failed to produce.
class WorkerQueue {
 public:
  WorkerQueue(const Ledger& ledger, const char* thread_name);
  // Skips the tasks that have not started.
  ~WorkerQueue();

  void push(std::function<void()> task);
  int64_t pushed();
  // Returns once the first `count` tasks are over. After a failure it waits out all the rest.
  void wait_for(int64_t count);

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  int64_t pushed_ = 0;
  int64_t finished_ = 0;
  std::exception_ptr failure_;
  bool stopping_ = false;
  Thread thread_;  // Last, so that it starts after and is joined before the rest.
};

}  // namespace coppice
