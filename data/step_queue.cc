#include "data/step_queue.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace coppice::data {

StepQueue::StepQueue(const Ledger& ledger, const LoaderOptions& options,
                     std::function<Result(int64_t)> make)
    : make_(std::move(make)) {
  check_loader_options(options);
  slots_.resize(options.prefetch);
  try {
    for (int i = 0; i < options.workers; ++i) {
      workers_.emplace_back(ledger, "loader", [this] { work(); });
    }
  } catch (const std::exception& error) {
    stop();
    fail_fmt("CollatingLoader: cannot start {} workers: {}", options.workers, error.what());
  }
}

StepQueue::~StepQueue() { stop(); }

void StepQueue::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  workers_.clear();
}

void StepQueue::cancel() {
  std::unique_lock lock(mutex_);
  unclaimed_ = {next_pop_, next_pop_};
  changed_.wait(lock, [this] { return busy_ == 0; });
  std::ranges::fill(slots_, std::nullopt);
}

void StepQueue::start(Range steps) {
  cancel();
  const std::lock_guard lock(mutex_);
  unclaimed_ = steps;
  next_pop_ = steps.begin;
  changed_.notify_all();
}

StepQueue::Result StepQueue::pop() {
  std::unique_lock lock(mutex_);
  if (next_pop_ == unclaimed_.end) return nullptr;
  if (workers_.empty()) make_one(lock);
  changed_.wait(lock, [this] { return slot_of(next_pop_).has_value(); });
  Outcome outcome = *std::exchange(slot_of(next_pop_++), std::nullopt);
  lock.unlock();
  changed_.notify_all();
  if (!outcome.error) return std::move(outcome.result);
  cancel();
  std::rethrow_exception(outcome.error);
}

void StepQueue::work() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (unclaimed_.size() > 0 && unclaimed_.begin < next_pop_ + std::ssize(slots_)) {
      make_one(lock);
    } else {
      changed_.wait(lock);
    }
  }
}

void StepQueue::make_one(std::unique_lock<std::mutex>& lock) {
  const int64_t step = unclaimed_.begin++;
  ++busy_;
  lock.unlock();
  Outcome outcome;
  try {
    outcome.result = make_(step);
  } catch (...) {
    outcome.error = std::current_exception();
  }
  lock.lock();
  slot_of(step) = std::move(outcome);
  --busy_;
  changed_.notify_all();
}

}  // namespace coppice::data
