#include "data/loader.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "data/batch_filler.h"
#include "data/batch_slot.h"

namespace coppice::data {
namespace {

int64_t sample_count(const Dataset* dataset) {
  if (dataset == nullptr) fail("Loader: the data set is null");
  return dataset->size();
}

}  // namespace

// All that a loader holds while it is open. Step s uses slot s modulo the number of slots.
class Loader::Pipeline {
 public:
  Pipeline(Runtime& runtime, const Dataset& dataset, Sampler& sampler, const LoaderOptions& options)
      : runtime_(runtime),
        dataset_(dataset),
        sampler_(sampler),
        report_skipped_(options.report_skipped),
        fields_(dataset.fields()),
        slot_count_(options.prefetch + 1),
        filler_(dataset, fields_, sampler, runtime, slot_count_, options) {
    check_fields(fields_);
    const int64_t max_rows = sampler.own_places(0).size();  // No step is larger than the first.
    slots_.reserve(slot_count_);
    for (int i = 0; i < slot_count_; ++i) slots_.emplace_back(runtime, fields_, max_rows);
    batch_.indices.reserve(max_rows);
    batch_.shards.reserve(sampler.own_shards().size());
  }

  void start(const EpochPlan& plan) {
    release_batch();
    end_epoch();
    sampler_.start(plan);
    next_step_ = next_request_ = plan.first_step;
    end_step_ = sampler_.step_count();
    was_started_ = true;
    skipped_count_ = 0;
    request_ahead();
  }

  const Batch* next() {
    if (!was_started_) fail("Loader::next: no epoch has begun. Call start() first.");
    release_batch();
    if (next_step_ == end_step_) return nullptr;
    try {
      request_ahead();
      assemble_batch(next_step_, filler_.wait(slot_of(next_step_)));
      deliver_batch();
    } catch (...) {
      end_epoch();
      throw;
    }
    ++next_step_;
    return &batch_;
  }

  int64_t skipped_count() const { return skipped_count_; }

  void wait_for_uploads() {
    for (BatchSlot& slot : slots_) slot.claim_host_memory();
  }

 private:
  int slot_of(int64_t step) const { return static_cast<int>(step % slot_count_); }

  void release_batch() {
    if (!std::exchange(is_batch_in_use_, false)) return;
    batch_.tensors.clear();
    slots_[slot_of(batch_.step)].release_device_memory(runtime_);
  }

  void end_epoch() {
    filler_.cancel();
    end_step_ = next_step_;
  }

  void request_ahead() {
    for (; next_request_ < std::min(end_step_, next_step_ + slot_count_); ++next_request_) {
      const int slot = slot_of(next_request_);
      filler_.request(slot, sampler_.own_places(next_request_), slots_[slot].claim_host_memory());
    }
  }

  // Closes the gaps that dropped rows have left.
  void assemble_batch(int64_t step, std::span<const BatchFiller::Row> rows) {
    const int64_t first_place = sampler_.own_places(step).begin;
    batch_.indices.clear();
    batch_.shards.clear();
    batch_.skipped.clear();
    int64_t kept = 0;
    for (int64_t shard = sampler_.own_shards().begin; shard < sampler_.own_shards().end; ++shard) {
      const Range part = sampler_.shard_places(step, shard);
      const int64_t first_row = kept;
      for (int64_t row = part.begin - first_place; row < part.end - first_place; ++row) {
        std::ranges::copy(rows[row].skipped, std::back_inserter(batch_.skipped));
        if (rows[row].index == BatchFiller::kDropped) continue;
        if (row != kept) slots_[slot_of(step)].move_row(row, kept);
        batch_.indices.push_back(rows[row].index);
        ++kept;
      }
      batch_.shards.push_back({first_row, kept});
    }
    batch_.size = kept;
    batch_.global_size = sampler_.step_places(step).size();
    batch_.step = step;
    batch_.first_place = first_place;
  }

  void deliver_batch() {
    BatchSlot& slot = slots_[slot_of(batch_.step)];
    slot.upload(runtime_, batch_.size, batch_.tensors);
    is_batch_in_use_ = true;
    dataset_.finish(batch_,
                    {fields_, slot.host_memory(), sampler_.shard_key(), batch_.first_place});
    skipped_count_ += std::ssize(batch_.skipped);
    if (report_skipped_) std::ranges::for_each(batch_.skipped, std::ref(report_skipped_));
  }

  Runtime& runtime_;
  const Dataset& dataset_;
  Sampler& sampler_;
  const std::function<void(const SkippedSample&)> report_skipped_;
  const std::vector<Field> fields_;
  const int slot_count_;
  std::vector<BatchSlot> slots_;
  BatchFiller filler_;  // After the slots, so that the workers stop before their memory goes.

  Batch batch_;
  bool was_started_ = false;
  bool is_batch_in_use_ = false;
  int64_t next_step_ = 0;
  int64_t next_request_ = 0;
  int64_t end_step_ = 0;
  int64_t skipped_count_ = 0;
};

Loader::Loader(Runtime& runtime, std::shared_ptr<const Dataset> dataset, const Batching& batching,
               const LoaderOptions& options)
    : link_(runtime.link()),
      dataset_(std::move(dataset)),
      sampler_(sample_count(dataset_.get()), batching) {
  check_loader_options(options);
  pipeline_ = std::make_unique<Pipeline>(runtime, *dataset_, sampler_, options);
}

Loader::~Loader() {
  close_quietly([this] { close(); });
}

Loader::Pipeline& Loader::pipeline() {
  if (!pipeline_) fail("a loader was used after it closed");
  link_->get("a loader").forbid_in_capture("loads a batch");
  return *pipeline_;
}

void Loader::start(const EpochPlan& plan) { pipeline().start(plan); }

const Batch* Loader::next() { return pipeline().next(); }

int64_t Loader::skipped_count() const { return pipeline_ ? pipeline_->skipped_count() : 0; }

void Loader::close() {
  const std::unique_ptr<Pipeline> closing = std::move(pipeline_);
  // A runtime that has closed has already waited for its device.
  if (closing && link_->is_open()) closing->wait_for_uploads();
}

}  // namespace coppice::data
