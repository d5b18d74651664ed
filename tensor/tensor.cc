#include "tensor/tensor.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <variant>

#include "base/error.h"
#include "base/text.h"
#include "tensor/backend/backend.h"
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

void Tensor::mark_changed() const { storage().note_change(); }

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
  const bool widens = dtype_ == DType::kFloat32 && source.dtype_ == DType::kBFloat16;
  const Tensor addend = operand_for("add_in_place", widens ? source : source.to(dtype_));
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

// The members below only rearrange shapes and strides.

bool Tensor::is_contiguous(Layout layout) const {
  const Strides expected = strides_for(shape_, layout);
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape_[axis] > 1 && strides_[axis] != expected[axis]) return count() == 0;
  }
  return true;
}

Layout Tensor::preferred_layout() const {
  return rank() == 4 && strides_[1] == 1 ? Layout::kChannelsLast : Layout::kRowMajor;
}

Tensor Tensor::slice(int axis, int64_t begin, int64_t end, int64_t step) const {
  axis = resolve_axis("slice", shape_, axis);
  if (begin < 0 || end < begin || end > shape_[axis] || step < 1) {
    fail_fmt("slice: axis {} of shape {} has no range from {} to {} in steps of {}", axis, shape_,
             begin, end, step);
  }
  Tensor view = *this;
  view.offset_ += begin * strides_[axis];
  view.shape_[axis] = end == begin ? 0 : (end - begin - 1) / step + 1;
  if (view.shape_[axis] > 1) view.strides_[axis] *= step;
  return view;
}

Tensor Tensor::select(int axis, int64_t index) const {
  axis = resolve_axis("select", shape_, axis);
  if (index < -shape_[axis] || index >= shape_[axis]) {
    fail_fmt("select: axis {} of shape {} has no index {}", axis, shape_, index);
  }
  Tensor view = *this;
  view.offset_ += (index < 0 ? index + shape_[axis] : index) * strides_[axis];
  view.shape_.erase(axis);
  view.strides_.erase(axis);
  return view;
}

Tensor Tensor::unsqueeze(int axis) const {
  if (axis < -rank() - 1 || axis > rank()) {
    fail_fmt("unsqueeze: shape {} cannot take a new axis at {}", shape_, axis);
  }
  if (axis < 0) axis += rank() + 1;
  Tensor view = *this;
  view.shape_.insert(axis, 1);
  view.strides_.insert(axis, axis < rank() ? shape_[axis] * strides_[axis] : 1);
  return view;
}

Tensor Tensor::permute(const Shape& axes) const {
  Tensor view = *this;
  unsigned seen = 0;
  for (int i = 0; i < rank() && axes.rank() == rank(); ++i) {
    const int axis = resolve_axis("permute", shape_, static_cast<int>(axes[i]));
    seen |= 1U << axis;
    view.shape_[i] = shape_[axis];
    view.strides_[i] = strides_[axis];
  }
  if (axes.rank() != rank() || seen + 1 != 1U << rank()) {
    fail_fmt("permute: {} does not name each axis of shape {} once", axes, shape_);
  }
  return view;
}

Tensor Tensor::transpose(int first, int second) const {
  first = resolve_axis("transpose", shape_, first);
  second = resolve_axis("transpose", shape_, second);
  Tensor view = *this;
  std::swap(view.shape_[first], view.shape_[second]);
  std::swap(view.strides_[first], view.strides_[second]);
  return view;
}

Tensor Tensor::expand(const Shape& shape) const {
  if (shape == shape_) return *this;
  Tensor view = *this;
  while (view.rank() < shape.rank()) view = view.unsqueeze(0);
  bool fits = view.rank() == shape.rank();
  for (int axis = 0; fits && axis < shape.rank(); ++axis) {
    if (view.shape_[axis] == shape[axis]) continue;
    fits = view.shape_[axis] == 1 && shape[axis] >= 0;
    view.strides_[axis] = 0;
  }
  if (!fits) fail_fmt("expand: shape {} does not broadcast to {}", shape_, shape);
  view.shape_ = shape;
  return view;
}

Tensor Tensor::flat() const {
  if (!is_contiguous() && !is_contiguous(Layout::kChannelsLast)) {
    fail_fmt("flat: shape {} with strides {} is not contiguous", shape_, strides_);
  }
  Tensor view = *this;
  view.shape_ = {count()};
  view.strides_ = {1};
  return view;
}

Tensor Tensor::unflatten(const Shape& shape, Layout layout) const {
  if (!is_contiguous()) fail_fmt("unflatten: shape {} is not contiguous", shape_);
  Tensor view = *this;
  view.shape_ = resolve_reshape("unflatten", shape_, shape);
  view.strides_ = strides_for(view.shape_, layout);
  return view;
}

Tensor Tensor::as_strided(const Shape& shape, const Strides& strides, int64_t offset) const {
  bool fits = rank() == 1 && is_contiguous() && strides.rank() == shape.rank() && offset >= 0;
  int64_t last = offset;
  for (int axis = 0; fits && axis < shape.rank(); ++axis) {
    fits = shape[axis] >= 0 && strides[axis] >= 0;
    last += (shape[axis] - 1) * strides[axis];
  }
  if (!fits || (shape.count() > 0 && last >= count())) {
    fail_fmt(
        "as_strided: shape {} with strides {} from element {} does not lie within a flat tensor of "
        "shape {}",
        shape, strides, offset, shape_);
  }
  Tensor view = *this;
  view.offset_ += offset;
  view.shape_ = shape;
  view.strides_ = strides;
  return view;
}

Tensor Tensor::reshape(const Shape& shape) const {
  const Shape resolved = resolve_reshape("reshape", shape_, shape);
  return resolved == shape_ ? *this : contiguous().unflatten(resolved, Layout::kRowMajor);
}

bool allclose(const Tensor& a, const Tensor& b, const AllcloseOptions& options) {
  if (!a.is_defined() || !b.is_defined()) fail("allclose: a tensor is undefined");
  if (!(options.rtol >= 0 && options.atol >= 0)) {
    fail_fmt("allclose: rtol and atol must be 0 or more, not {} and {}", options.rtol,
             options.atol);
  }
  // A long double holds every int64 and every fp64 exactly.
  const auto is_close = [&](long double x, long double y) {
    if (x == y || (options.equal_nan && std::isnan(x) && std::isnan(y))) return true;
    const long double error = std::abs(x - y);
    return std::isfinite(error) && error <= options.atol + options.rtol * std::abs(y);
  };
  const Shape shape = broadcast_shapes("allclose", a.shape(), b.shape());
  using Values = std::variant<std::vector<double>, std::vector<int64_t>>;
  const auto values_of = [&](const Tensor& tensor) -> Values {
    if (is_floating(tensor.dtype())) return tensor.expand(shape).to_vector<double>();
    return tensor.expand(shape).to_vector<int64_t>();
  };
  return std::visit(
      [&](const auto& x, const auto& y) { return std::ranges::equal(x, y, is_close); },
      values_of(a), values_of(b));
}

}  // namespace coppice
