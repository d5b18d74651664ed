#include "tensor/backend/worker_queue.h"

#include <utility>

namespace coppice {

WorkerQueue::WorkerQueue(const Ledger& ledger, const char* thread_name)
    : thread_(ledger, thread_name, [this] { work(); }) {}

WorkerQueue::~WorkerQueue() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void WorkerQueue::push(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    ++pushed_;
  }
  changed_.notify_all();
}

int64_t WorkerQueue::pushed() {
  const std::lock_guard lock(mutex_);
  return pushed_;
}

void WorkerQueue::wait_for(int64_t count) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return finished_ >= (failure_ ? pushed_ : count); });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void WorkerQueue::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    std::exception_ptr failure = failure_;
    lock.unlock();
    try {
      if (!failure) task();
    } catch (...) {
      failure = std::current_exception();
    }
    task = nullptr;  // What it captured must be gone before anyone hears that it is over.
    lock.lock();
    failure_ = std::move(failure);
    ++finished_;
    changed_.notify_all();
  }
}

}  // namespace coppice
