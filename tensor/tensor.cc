#include "tensor/tensor.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "tensor/storage.h"

namespace coppice {
namespace {

// Far beyond any machine, and far enough from overflow for the allocator's rounding.
constexpr int64_t kMaxTensorBytes = int64_t{1} << 56;

void check_transfer_size(const char* op, const Tensor& tensor, int64_t bytes) {
  if (bytes != tensor.bytes()) {
    fail_fmt("{}: {} {} holds {} bytes, not {}", op, tensor.dtype(), tensor.shape(), tensor.bytes(),
             bytes);
  }
}

}  // namespace

Tensor Tensor::empty(Runtime& runtime, const Shape& shape, const TensorOptions& options) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail_fmt("Tensor: shape {} has a negative size", shape);
  }
  if (shape.count() > kMaxTensorBytes / size_of(options.dtype)) {
    fail_fmt("Tensor: shape {} is larger than any memory", shape);
  }
  Tensor tensor;
  tensor.dtype_ = options.dtype;
  tensor.shape_ = shape;
  tensor.strides_ = strides_for(shape, options.layout);
  tensor.storage_ = std::make_shared<Storage>(runtime, tensor.bytes(), options.purpose);
  return tensor;
}

Tensor Tensor::full(Runtime& runtime, const Shape& shape, double value,
                    const TensorOptions& options) {
  Tensor tensor = empty(runtime, shape, options);
  tensor.fill(value);
  return tensor;
}

Tensor Tensor::empty_like(DType dtype, Purpose purpose) const {
  return empty(runtime(), shape_, {dtype, preferred_layout(), purpose});
}

Storage& Tensor::storage() const {
  if (!is_defined()) fail("an undefined tensor was used");
  return *storage_;
}

Runtime& Tensor::runtime() const { return storage().runtime(); }

int64_t Tensor::version() const { return storage().version; }

std::weak_ptr<const int64_t> Tensor::watch_version() const {
  return std::shared_ptr<const int64_t>(storage_, &storage().version);
}

void Tensor::mark_changed() const { ++storage().version; }

Tensor::operator View() const {
  if (!is_defined()) return {};
  std::byte* memory = storage_->use();
  return {count() == 0 ? memory : memory + offset_ * size_of(dtype_), dtype_, shape_, strides_};
}

Tensor Tensor::contiguous(Layout layout) const {
  if (is_contiguous(layout)) return *this;
  Tensor copy = empty(runtime(), shape_, {dtype_, layout});
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor copy = empty_like(dtype);
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::clone(Purpose purpose) const {
  Tensor copy = empty_like(dtype_, purpose);
  copy.copy_from(*this);
  return copy;
}

void Tensor::begin_change(const char* op) const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (strides_[axis] == 0 && shape_[axis] > 1 && count() > 0) {
      fail_fmt("{}: the target {} is a broadcast view. Write to a clone() of it.", op, shape_);
    }
  }
  mark_changed();
}

Tensor Tensor::operand_for(const char* op, const Tensor& source) const {
  if (&source.runtime() != &runtime()) fail_fmt("{}: the tensors belong to different runtimes", op);
  if (broadcast_shapes(op, source.shape_, shape_) != shape_) {
    fail_fmt("{}: shape {} does not broadcast to {}", op, source.shape_, shape_);
  }
  const auto last_offset = [](const Tensor& tensor) {
    int64_t last = tensor.offset_;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      last += (tensor.shape_[axis] - 1) * tensor.strides_[axis];
    }
    return last;
  };
  Tensor operand = source.expand(shape_);
  // A kernel may write an element before another tile has read it, unless the two views are one.
  const bool overlaps = source.storage_ == storage_ && source.offset_ <= last_offset(*this) &&
                        offset_ <= last_offset(source);
  if (overlaps && (operand.offset_ != offset_ || operand.strides_ != strides_)) {
    return source.clone().expand(shape_);
  }
  return operand;
}

void Tensor::fill(double value) const {
  begin_change("fill");
  runtime().launch(kernel::Fill{.value = value, .output = *this});
}

void Tensor::copy_from(const Tensor& source) const {
  const Tensor input = operand_for("copy_from", source);
  begin_change("copy_from");
  runtime().launch(kernel::Copy{.input = input, .output = *this});
}

void Tensor::add_in_place(const Tensor& source) const {
  if (dtype_ < DType::kInt64) fail_fmt("add_in_place: cannot add to a {} tensor", dtype_);
  const Tensor addend = operand_for("add_in_place", source.to(dtype_));
  begin_change("add_in_place");
  runtime().launch(
      kernel::Binary{.op = kernel::BinaryOp::kAdd, .a = *this, .b = addend, .output = *this});
}

void Tensor::write_bytes(const void* host_memory, int64_t bytes) const {
  runtime().forbid_in_capture("copies values from the host");
  check_transfer_size("write_bytes", *this, bytes);
  if (!is_contiguous()) {
    const Tensor staged = empty(runtime(), shape_, {.dtype = dtype_});
    staged.write_bytes(host_memory, bytes);
    return copy_from(staged);
  }
  mark_changed();
  runtime().stream().upload(View(*this).data, host_memory, bytes);
  runtime().stream().synchronize();
}

void Tensor::read_bytes(void* host_memory, int64_t bytes) const {
  runtime().forbid_in_capture("reads a value back to the host");
  check_transfer_size("read_bytes", *this, bytes);
  const Tensor ordered = contiguous();
  runtime().stream().download(host_memory, View(ordered).data, bytes);
  runtime().stream().synchronize();
}

double Tensor::item() const {
  if (count() != 1) fail_fmt("item: shape {} does not hold exactly one element", shape_);
  return to_vector<double>()[0];
}

}  // namespace coppice
