#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/range.h"
#include "base/thread.h"
#include "data/loader_options.h"

namespace coppice::data {

// Threads that each make one whole step at a time, and a bounded queue that hands the results over
// in order. At most `prefetch` steps are in the making or waiting. One thread may call the members.
class StepQueue {
 public:
  using Result = std::shared_ptr<void>;

  // With no workers, pop() does the work.
  StepQueue(const Ledger& ledger, const LoaderOptions& options,
            std::function<Result(int64_t step)> make);
  // Waits for the steps in hand, and no others.
  ~StepQueue();

  // Drops what is left of the earlier steps, and returns once no worker is busy.
  void cancel();
  // cancel(), and then begins on these.
  void start(Range steps);
  // Null after the last step. If `make` threw for this step, so does this, and the steps are over.
  Result pop();

 private:
  struct Outcome {
    Result result;
    std::exception_ptr error;
  };

  void work();
  void stop();
  // Makes the next unclaimed step with the lock released.
  void make_one(std::unique_lock<std::mutex>& lock);
  std::optional<Outcome>& slot_of(int64_t step) { return slots_[step % slots_.size()]; }

  const std::function<Result(int64_t)> make_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::optional<Outcome>> slots_;
  Range unclaimed_;
  int64_t next_pop_ = 0;
  int busy_ = 0;
  bool stopping_ = false;
  std::list<Thread> workers_;
};

}  // namespace coppice::data
