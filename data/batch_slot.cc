#include "data/batch_slot.h"

#include <cstring>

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

}  // namespace coppice::data
