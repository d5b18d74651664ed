#include "data/batch_slot.h"

namespace coppice::data {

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
        host_buffers_.emplace_back(runtime, column.bytes(), Purpose::kBatches).data());
  }
  // The allocator may have handed out memory that queued compute work still uses.
  release_device_memory(runtime);
}

std::span<std::byte* const> BatchSlot::claim_host_memory() {
  uploaded_->synchronize();
  return host_columns_;
}

void BatchSlot::upload(Runtime& runtime, int64_t rows, NamedTensors& tensors) {
  Stream& copy = runtime.stream(StreamRole::kCopy);
  copy.wait(consumed_);
  for (size_t i = 0; i < fields_.size(); ++i) {
    Tensor& tensor = tensors[fields_[i].name];
    tensor = device_columns_[i].slice(0, 0, rows);
    // If a graph still holds the batch that was here, its backward now fails by name.
    tensor.mark_changed();
    if (tensor.bytes() > 0) copy.upload(View(tensor).data, host_columns_[i], tensor.bytes());
  }
  copy.record(uploaded_);
  runtime.stream().wait(uploaded_);
}

void BatchSlot::release_device_memory(Runtime& runtime) { runtime.stream().record(consumed_); }

}  // namespace coppice::data
