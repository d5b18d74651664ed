#include "data/batch_filler.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/error.h"

namespace coppice::data {
namespace {

// Enough to make the lock cheap for tiny samples, and few enough to cancel quickly for slow ones.
constexpr int64_t kMaxRowsPerClaim = 8;

}  // namespace

BatchFiller::BatchFiller(const Dataset& dataset, std::span<const Field> fields,
                         const Sampler& sampler, const Ledger& ledger, int slots, int workers)
    : dataset_(dataset),
      fields_(fields),
      sampler_(sampler),
      worker_count_(workers),
      requests_(slots) {
  try {
    for (int i = 0; i < workers; ++i) workers_.emplace_back(ledger, "loader", [this] { work(); });
  } catch (const std::exception& error) {
    stop();
    fail("Loader: cannot start ", workers, " workers: ", error.what(), ". Ask for fewer.");
  }
}

BatchFiller::~BatchFiller() { stop(); }

void BatchFiller::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_arrived_.notify_all();
  workers_.clear();
}

void BatchFiller::request(int slot, Range places, std::span<std::byte* const> columns) {
  {
    const std::lock_guard lock(mutex_);
    requests_[slot] = {.columns = columns, .places = places, .unclaimed = places};
  }
  work_arrived_.notify_all();
}

void BatchFiller::wait(int slot) {
  std::unique_lock lock(mutex_);
  Request& request = requests_[slot];
  while (worker_count_ == 0 && request.unclaimed.size() > 0) fill_some(request, lock);
  rows_finished_.wait(lock, [&] { return request.unclaimed.size() == 0 && request.writers == 0; });
  if (!request.failure) return;
  if (request.failure->is_input_error) refuse_input(request.failure->message);
  fail(request.failure->message);
}

void BatchFiller::cancel() {
  std::unique_lock lock(mutex_);
  for (Request& request : requests_) request.unclaimed = {};
  rows_finished_.wait(lock, [this] {
    return std::ranges::all_of(requests_, [](const Request& each) { return each.writers == 0; });
  });
}

void BatchFiller::work() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (Request* request = most_urgent()) {
      fill_some(*request, lock);
    } else {
      work_arrived_.wait(lock);
    }
  }
}

BatchFiller::Request* BatchFiller::most_urgent() {
  Request* earliest = nullptr;
  for (Request& request : requests_) {
    if (request.unclaimed.size() == 0) continue;
    if (earliest == nullptr || request.places.begin < earliest->places.begin) earliest = &request;
  }
  return earliest;
}

void BatchFiller::fill_some(Request& request, std::unique_lock<std::mutex>& lock) {
  // Claims shrink towards the end of a batch, so that the workers finish it together.
  const int64_t share = request.unclaimed.size() / std::max(worker_count_, 1);
  const int64_t begin = request.unclaimed.begin;
  const int64_t end = begin + std::clamp<int64_t>(share, 1, kMaxRowsPerClaim);
  request.unclaimed.begin = end;
  ++request.writers;

  lock.unlock();
  std::optional<Failure> failure;
  for (int64_t place = begin; place < end && !failure; ++place) failure = fill_row(request, place);
  lock.lock();

  // Rows are claimed in order, so the earliest failure is found however the threads ran.
  if (failure && (!request.failure || failure->place < request.failure->place)) {
    request.failure = std::move(failure);
    request.unclaimed = {};
  }
  if (--request.writers == 0 && request.unclaimed.size() == 0) rows_finished_.notify_all();
}

std::optional<BatchFiller::Failure> BatchFiller::fill_row(const Request& request,
                                                          int64_t place) const {
  const int64_t index = sampler_.index_at(place);
  const auto failure = [&](const char* cause, bool is_input_error) {
    return Failure{place, concat_text("sample ", index, ": ", cause), is_input_error};
  };
  try {
    Random random = sampler_.random_at(place);
    Sample sample(fields_, request.columns, place - request.places.begin);
    dataset_.get(index, random, sample);
    sample.check_complete();
    return std::nullopt;
  } catch (const InputError& error) {
    return failure(error.what(), true);
  } catch (const std::exception& error) {
    return failure(error.what(), false);
  } catch (...) {
    return failure("get() threw something that is not a std::exception", false);
  }
}

}  // namespace coppice::data
