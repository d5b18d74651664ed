#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/thread.h"

namespace coppice::data {

// Runs make(0), make(1) and so on, on several threads, and hands the results back in that order.
// The threads keep only a few results ahead of the caller.
template <class Result>
class OrderedWork {
 public:
  // `make` is given the item and the thread's number.
  OrderedWork(const Ledger& ledger, int threads, int64_t items,
              std::function<Result(int64_t, int)> make)
      : make_(std::move(make)), lead_(int64_t{8} * threads), end_(items) {
    threads_.reserve(threads);
    try {
      for (int i = 0; i < threads; ++i)
        threads_.emplace_back(ledger, "pack", [this, i] { work(i); });
    } catch (...) {
      stop();
      throw;
    }
  }
  ~OrderedWork() { stop(); }

  // Throws what `make` threw for this item.
  Result next() {
    std::unique_lock lock(mutex_);
    has_result_.wait(lock, [this] { return results_.contains(taken_); });
    std::future<Result> result = std::move(results_.extract(taken_++).mapped());
    lock.unlock();
    has_room_.notify_one();
    return result.get();
  }

 private:
  void work(int thread) {
    std::unique_lock lock(mutex_);
    while (true) {
      has_room_.wait(lock, [this] { return begun_ >= end_ || begun_ < taken_ + lead_; });
      if (begun_ >= end_) return;
      const int64_t item = begun_++;
      lock.unlock();
      std::future<Result> result = outcome_of(item, thread);
      lock.lock();
      results_.emplace(item, std::move(result));
      if (item == taken_) has_result_.notify_one();
    }
  }

  std::future<Result> outcome_of(int64_t item, int thread) {
    std::packaged_task<Result()> task([&] { return make_(item, thread); });
    task();
    return task.get_future();
  }

  void stop() {
    const std::scoped_lock lock(mutex_);
    end_ = 0;
    has_room_.notify_all();
  }

  std::function<Result(int64_t, int)> make_;
  int64_t lead_;
  std::mutex mutex_;
  std::condition_variable has_result_;
  std::condition_variable has_room_;
  int64_t end_;
  int64_t begun_ = 0;
  int64_t taken_ = 0;
  std::map<int64_t, std::future<Result>> results_;
  std::vector<Thread> threads_;  // Last, so that they are joined first.
};

}  // namespace coppice::data
