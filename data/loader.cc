#include "data/loader.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <iterator>
#include <list>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "data/batch_filler.h"
#include "data/dataset.h"
#include "tensor/named_tensors.h"
#include "tensor/storage.h"

namespace coppice::data {
namespace {

// The device half of a Loader: room for one batch on the host and on the device, and the two events
// that keep an asynchronous device from reading or overwriting either too soon. A slot goes round:
//
//   claim_host_memory(), fill it, upload(), queue the work that reads it, release_device_memory().
//
// If the host can write to the device's memory, there is one buffer and no copy.
class BatchSlot {
 public:
  // `fields` must outlive the slot.
  BatchSlot(Runtime& runtime, std::span<const Field> fields, int64_t max_rows);

  // Blocks until the last upload has left the host memory, and gives each field's address in it.
  std::span<std::byte* const> claim_host_memory();
  // The same addresses, for the one who has claimed them.
  std::span<std::byte* const> host_memory() const { return host_columns_; }
  void move_row(int64_t from, int64_t to);
  // Queues the copy on the copy stream, makes the compute stream wait for it, and points `tensors`
  // at the rows. Does not block.
  void upload(Runtime& runtime, int64_t rows, NamedTensors& tensors);
  // The next upload will wait for all that is on the compute stream by now.
  void release_device_memory(Runtime& runtime);

 private:
  std::span<const Field> fields_;
  std::list<StagingBuffer> host_buffers_;
  std::vector<std::byte*> host_columns_;
  std::vector<Tensor> device_columns_;
  std::shared_ptr<Event> uploaded_;
  std::shared_ptr<Event> consumed_;
};

BatchSlot::BatchSlot(Runtime& runtime, std::span<const Field> fields, int64_t max_rows)
    : fields_(fields),
      uploaded_(runtime.device().make_event()),
      consumed_(runtime.device().make_event()) {
  for (const Field& field : fields) {
    Shape shape = field.shape;
    shape.insert(0, max_rows);
    const Tensor& column = device_columns_.emplace_back(
        Tensor::empty(runtime, shape, {field.dtype, field.layout, Purpose::kBatches}));
    host_columns_.push_back(
        runtime.device().is_host()
            ? View(column).as<std::byte>()
            : host_buffers_.emplace_back(runtime, column.bytes(), Purpose::kBatches).data());
  }
  // The allocator may have handed out memory that queued compute work still uses.
  release_device_memory(runtime);
}

std::span<std::byte* const> BatchSlot::claim_host_memory() {
  (host_buffers_.empty() ? consumed_ : uploaded_)->synchronize();
  return host_columns_;
}

void BatchSlot::move_row(int64_t from, int64_t to) {
  for (size_t i = 0; i < fields_.size(); ++i) {
    const int64_t bytes = fields_[i].bytes();
    std::memcpy(host_columns_[i] + to * bytes, host_columns_[i] + from * bytes, bytes);
  }
}

void BatchSlot::upload(Runtime& runtime, int64_t rows, NamedTensors& tensors) {
  Stream& copy = runtime.stream(StreamRole::kCopy);
  copy.wait(consumed_);
  for (size_t i = 0; i < fields_.size(); ++i) {
    Tensor& tensor = tensors[fields_[i].name];
    tensor = device_columns_[i].slice(0, 0, rows);
    if (host_buffers_.empty() || tensor.bytes() == 0) continue;
    copy.upload(View(tensor).data, host_columns_[i], tensor.bytes());
  }
  copy.record(uploaded_);
  runtime.stream().wait(uploaded_);
}

void BatchSlot::release_device_memory(Runtime& runtime) {
  // If a graph still holds the batch that was here, its backward now fails by name.
  for (const Tensor& column : device_columns_) column.mark_changed();
  runtime.stream().record(consumed_);
}

int64_t sample_count(const Dataset* dataset) {
  if (dataset == nullptr) fail("Loader: the data set is null");
  return dataset->size();
}

}  // namespace

void check_loader_options(const LoaderOptions& options) {
  constexpr int kMaxWorkers = 1024;
  constexpr int kMaxPrefetch = 1024;
  if (options.workers < 0 || options.workers > kMaxWorkers) {
    fail_fmt("Loader: workers must be from 0 to {}, not {}", kMaxWorkers, options.workers);
  }
  if (options.prefetch < 1 || options.prefetch > kMaxPrefetch) {
    fail_fmt("Loader: prefetch must be from 1 to {}, not {}", kMaxPrefetch, options.prefetch);
  }
}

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
    waited_ = {};
    if (next_step_ == end_step_) return nullptr;
    try {
      request_ahead();
      const auto began = std::chrono::steady_clock::now();
      const auto rows = filler_.wait(slot_of(next_step_));
      waited_ = std::chrono::steady_clock::now() - began;
      assemble_batch(next_step_, rows);
      deliver_batch();
    } catch (...) {
      end_epoch();
      throw;
    }
    ++next_step_;
    return &batch_;
  }

  int64_t skipped_count() const { return skipped_count_; }
  double waited_seconds() const { return waited_.count(); }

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
  std::chrono::duration<double> waited_{};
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

double Loader::waited_seconds() const { return pipeline_ ? pipeline_->waited_seconds() : 0; }

void Loader::close() {
  const std::unique_ptr<Pipeline> closing = std::move(pipeline_);
  // A runtime that has closed has already waited for its device.
  if (closing && link_->is_open()) closing->wait_for_uploads();
}

}  // namespace coppice::data
