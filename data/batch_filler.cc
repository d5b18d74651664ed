#include "data/batch_filler.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace coppice::data {
namespace {

// Enough to make the lock cheap for tiny samples, and few enough to cancel quickly for slow ones.
constexpr int64_t kMaxRowsPerClaim = 8;
constexpr size_t kMaxBadInARow = 100;

}  // namespace

BatchFiller::BatchFiller(const Dataset& dataset, std::span<const Field> fields,
                         const Sampler& sampler, Runtime& runtime, int slots,
                         const LoaderOptions& options)
    : dataset_(dataset),
      fields_(fields),
      sampler_(sampler),
      worker_count_(options.workers),
      on_bad_sample_(options.on_bad_sample),
      trace_(Trace::of(runtime)),
      requests_(slots) {
  try {
    for (int i = 0; i < worker_count_; ++i)
      workers_.emplace_back(runtime.ledger(), "loader", [this, i] { work(i); });
  } catch (const std::exception& error) {
    stop();
    fail_fmt("Loader: cannot start {} workers: {}. Ask for fewer.", worker_count_, error.what());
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
    requests_[slot] = {.columns = columns,
                       .places = places,
                       .unclaimed = places,
                       .rows = std::vector<Row>(places.size())};
  }
  work_arrived_.notify_all();
}

std::span<const BatchFiller::Row> BatchFiller::wait(int slot) {
  std::unique_lock lock(mutex_);
  Request& request = requests_[slot];
  while (worker_count_ == 0 && request.unclaimed.size() > 0) {
    fill_some(request, 0, callers_workspace_, lock);
  }
  rows_finished_.wait(lock, [&] { return request.unclaimed.size() == 0 && request.writers == 0; });
  if (!request.failure) return request.rows;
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

void BatchFiller::work(int worker) {
  std::any workspace;
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (Request* request = most_urgent()) {
      fill_some(*request, worker, workspace, lock);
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

void BatchFiller::fill_some(Request& request, int worker, std::any& workspace,
                            std::unique_lock<std::mutex>& lock) {
  // Claims shrink towards the end of a batch, so that the workers finish it together.
  const int64_t share = request.unclaimed.size() / std::max(worker_count_, 1);
  const int64_t begin = request.unclaimed.begin;
  const int64_t end = begin + std::clamp<int64_t>(share, 1, kMaxRowsPerClaim);
  request.unclaimed.begin = end;
  ++request.writers;

  lock.unlock();
  const int64_t began = Trace::now();
  std::optional<Failure> failure;
  for (int64_t place = begin; place < end && !failure; ++place) {
    failure = fill_row(request, place, workspace);
  }
  if (trace_.is_on()) {
    trace_.add({fmt::format("loader {}", worker), Activity::kLoading, "fill rows"}, began);
  }
  lock.lock();

  // Rows are claimed in order, so the earliest failure is found however the threads ran.
  if (failure && (!request.failure || failure->place < request.failure->place)) {
    request.failure = std::move(failure);
    request.unclaimed = {};
  }
  if (--request.writers == 0 && request.unclaimed.size() == 0) rows_finished_.notify_all();
}

std::optional<BatchFiller::Failure> BatchFiller::fill_row(Request& request, int64_t place,
                                                          std::any& workspace) const {
  const int64_t position = place - request.places.begin;
  Row& row = request.rows[position];
  Random random = sampler_.random_at(place);
  for (int64_t index = sampler_.index_at(place);; index = random.below(sampler_.size())) {
    const auto failure = [&](const std::string& cause, bool is_input_error) {
      return Failure{place, fmt::format("sample {}: {}", index, cause), is_input_error};
    };
    try {
      Sample sample(fields_, request.columns, position, workspace);
      dataset_.get(index, random, sample);
      sample.check_complete();
      row.index = index;
      return std::nullopt;
    } catch (const InputError& error) {
      if (on_bad_sample_ == OnBadSample::kFail) return failure(error.what(), true);
      row.skipped.push_back({index, error.what()});
      if (on_bad_sample_ == OnBadSample::kDrop) return std::nullopt;
      if (row.skipped.size() == kMaxBadInARow) {
        return failure(
            fmt::format("{} That makes {} bad samples in a row, so hardly any can be good.",
                        error.what(), kMaxBadInARow),
            true);
      }
    } catch (const std::exception& error) {
      return failure(error.what(), false);
    } catch (...) {
      return failure("get() threw something that is not a std::exception", false);
    }
  }
}

}  // namespace coppice::data
