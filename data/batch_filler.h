#pragma once

#include <any>
#include <condition_variable>
#include <cstddef>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/thread.h"
#include "data/dataset.h"
#include "data/loader.h"
#include "data/sampler.h"
#include "tensor/trace.h"

namespace coppice::data {

// The host half of a Loader: threads that write samples into the slots of a ring. They share the
// rows of each batch, earliest batch first. One thread may call the members.
class BatchFiller {
 public:
  static constexpr int64_t kDropped = -1;

  // What became of one row.
  struct Row {
    int64_t index = kDropped;  // Of the sample that it holds.
    std::vector<SkippedSample> skipped;
  };

  // The first three arguments must outlive this object. The sampler may change only while no
  // request is open. With no workers, wait() does the work.
  BatchFiller(const Dataset& dataset, std::span<const Field> fields, const Sampler& sampler,
              Runtime& runtime, int slots, const LoaderOptions& options);
  // Waits for the rows in hand, and no others.
  ~BatchFiller();

  // Asks for the samples at `places`. The memory is the filler's until wait() or cancel() returns.
  void request(int slot, Range places, std::span<std::byte* const> columns);
  // Blocks until the slot is full. If samples failed, throws for the earliest. The rows last
  // until the slot's next request.
  std::span<const Row> wait(int slot);
  // Withdraws every request, and returns once no worker is writing.
  void cancel();

 private:
  struct Failure {
    int64_t place;
    std::string message;
    bool is_input_error;
  };
  struct Request {
    std::span<std::byte* const> columns;
    Range places;
    Range unclaimed;
    int writers = 0;
    std::vector<Row> rows;
    std::optional<Failure> failure;
  };

  void work(int worker);
  void stop();
  Request* most_urgent();
  // Claims a few rows of the request, and fills them with the lock released.
  void fill_some(Request& request, int worker, std::any& workspace,
                 std::unique_lock<std::mutex>& lock);
  std::optional<Failure> fill_row(Request& request, int64_t place, std::any& workspace) const;

  const Dataset& dataset_;
  const std::span<const Field> fields_;
  const Sampler& sampler_;
  const int worker_count_;
  const OnBadSample on_bad_sample_;
  const Trace trace_;
  std::any callers_workspace_;  // For when there are no workers.

  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable rows_finished_;
  std::vector<Request> requests_;  // One per slot.
  bool stopping_ = false;
  std::list<Thread> workers_;
};

}  // namespace coppice::data
