// The members of Tensor that only rearrange shapes and strides.

#include <utility>

#include "base/text.h"
#include "tensor/tensor.h"

namespace coppice {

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

}  // namespace coppice
