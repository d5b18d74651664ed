#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/ledger.h"
#include "base/range.h"

namespace coppice {
class Thread;
}

namespace coppice::data {

// Worker threads that each make one item at a time, and a bounded queue that hands the results over
// in order. One thread may call the members.
class OrderedQueue {
 public:
  using Result = std::shared_ptr<void>;
  using Make = std::function<Result(int64_t item, int worker)>;

  // At most `capacity` items are in the making or waiting. With no workers, pop() does the work.
  // `name` is for the threads and for errors.
  OrderedQueue(const Ledger& ledger, const char* name, int workers, int capacity, Make make);
  // Waits for the items in hand, and no others.
  ~OrderedQueue();

  // Drops what is left of the earlier items, and returns once no worker is busy.
  void cancel();
  // cancel(), and then begins on these.
  void start(Range items);
  // Null after the last item. If `make` threw for this item, so does this, and the items are over.
  Result pop();

 private:
  struct Outcome {
    Result result;
    std::exception_ptr error;
  };

  void work(int worker);
  void stop();
  // Makes the next unclaimed item with the lock released.
  void make_one(int worker, std::unique_lock<std::mutex>& lock);
  std::optional<Outcome>& slot_of(int64_t item) { return slots_[item % slots_.size()]; }

  const Make make_;
  std::mutex mutex_;
  std::condition_variable has_room_;  // Workers wait on this one, and the caller on the next.
  std::condition_variable has_result_;
  std::vector<std::optional<Outcome>> slots_;
  Range unclaimed_;
  int64_t next_pop_ = 0;
  int busy_ = 0;
  bool stopping_ = false;
  std::list<Thread> workers_;
};

}  // namespace coppice::data
