#include "data/ordered_queue.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "base/thread.h"

namespace coppice::data {

OrderedQueue::OrderedQueue(const Ledger& ledger, const char* name, int workers, int capacity,
                           Make make)
    : make_(std::move(make)), slots_(capacity) {
  try {
    for (int i = 0; i < workers; ++i) workers_.emplace_back(ledger, name, [this, i] { work(i); });
  } catch (const std::exception& error) {
    stop();
    fail_fmt("{}: cannot start {} workers: {}. Ask for fewer.", name, workers, error.what());
  }
}

OrderedQueue::~OrderedQueue() { stop(); }

void OrderedQueue::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  has_room_.notify_all();
  workers_.clear();
}

void OrderedQueue::cancel() {
  std::unique_lock lock(mutex_);
  unclaimed_ = {next_pop_, next_pop_};
  has_result_.wait(lock, [this] { return busy_ == 0; });
  std::ranges::fill(slots_, std::nullopt);
}

void OrderedQueue::start(Range items) {
  cancel();
  const std::lock_guard lock(mutex_);
  unclaimed_ = items;
  next_pop_ = items.begin;
  has_room_.notify_all();
}

OrderedQueue::Result OrderedQueue::pop() {
  std::unique_lock lock(mutex_);
  if (next_pop_ == unclaimed_.end) return nullptr;
  if (workers_.empty()) make_one(0, lock);
  has_result_.wait(lock, [this] { return slot_of(next_pop_).has_value(); });
  Outcome outcome = *std::exchange(slot_of(next_pop_++), std::nullopt);
  lock.unlock();
  has_room_.notify_one();
  if (!outcome.error) return std::move(outcome.result);
  cancel();
  std::rethrow_exception(outcome.error);
}

void OrderedQueue::work(int worker) {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (unclaimed_.size() > 0 && unclaimed_.begin < next_pop_ + std::ssize(slots_)) {
      make_one(worker, lock);
    } else {
      has_room_.wait(lock);
    }
  }
}

void OrderedQueue::make_one(int worker, std::unique_lock<std::mutex>& lock) {
  const int64_t item = unclaimed_.begin++;
  ++busy_;
  lock.unlock();
  Outcome outcome;
  try {
    outcome.result = make_(item, worker);
  } catch (...) {
    outcome.error = std::current_exception();
  }
  lock.lock();
  slot_of(item) = std::move(outcome);
  --busy_;
  has_result_.notify_one();
}

}  // namespace coppice::data
