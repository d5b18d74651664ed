#include <algorithm>

#include "autograd/ops/internal.h"
#include "base/text.h"

namespace coppice {

Variable reshape(const Variable& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  return record_op("reshape", x.value().reshape(shape), {x}, {},
                   [from = x.shape()](Backward& pass) { pass.set(0, pass.grad().reshape(from)); });
}

Variable flatten(const Variable& x, Axis first, Axis last) {
  if (x.rank() == 0) return flatten(unsqueeze(x, 0), first, last);
  first = resolve_axis("flatten", x.shape(), first);
  last = resolve_axis("flatten", x.shape(), last);
  if (first > last) fail_fmt("flatten: in shape {}, axis {} is after {}", x.shape(), first, last);
  Shape shape = x.shape();
  for (int axis = last; axis > first; --axis) {
    shape[first] *= shape[axis];
    shape.erase(axis);
  }
  return reshape(x, shape);
}

Variable permute(const Variable& x, const Shape& axes) {
  const Tensor result = x.value().permute(axes);
  Shape inverse = axes;
  for (int i = 0; i < x.rank(); ++i) inverse[resolve_axis("permute", x.shape(), axes[i])] = i;
  return record_op("permute", result, {x}, {},
                   [inverse](Backward& pass) { pass.set(0, pass.grad().permute(inverse)); });
}

Variable transpose(const Variable& x, Axis first, Axis second) {
  return record_op("transpose", x.value().transpose(first, second), {x}, {},
                   [=](Backward& pass) { pass.set(0, pass.grad().transpose(first, second)); });
}

Variable squeeze(const Variable& x, Axis axis) {
  axis = resolve_axis("squeeze", x.shape(), axis);
  if (x.size(axis) != 1) fail_fmt("squeeze: axis {} of shape {} is not of size 1", axis, x.shape());
  return record_op("squeeze", x.value().select(axis, 0), {x}, {},
                   [axis](Backward& pass) { pass.set(0, pass.grad().unsqueeze(axis)); });
}

Variable unsqueeze(const Variable& x, Axis axis) {
  return record_op("unsqueeze", x.value().unsqueeze(axis), {x}, {},
                   [axis](Backward& pass) { pass.set(0, pass.grad().select(axis, 0)); });
}

Variable expand(const Variable& x, const Shape& shape) {
  return record_op("expand", x.value().expand(shape), {x}, {}, [from = x.shape()](Backward& pass) {
    pass.set(0, internal::sum_to_shape(pass.grad(), from));
  });
}

Variable cat(const std::vector<Variable>& parts, Axis axis) {
  if (parts.empty()) fail("cat: there is nothing to join");
  const Variable& first = parts.front();
  axis = resolve_axis("cat", first.shape(), axis);
  DType dtype = first.dtype();
  std::vector<int64_t> bounds = {0};
  Shape shape = first.shape();
  for (const Variable& part : parts) {
    if (part.rank() == first.rank()) shape[axis] = part.size(axis);
    if (part.shape() != shape) {
      fail_fmt("cat: shapes {} and {} differ outside axis {}", first.shape(), part.shape(), axis);
    }
    bounds.push_back(bounds.back() + shape[axis]);
    dtype = std::max(dtype, part.dtype());
  }
  shape[axis] = bounds.back();
  const Tensor result =
      Tensor::empty(first.runtime(), shape, {dtype, first.value().preferred_layout()});
  for (size_t i = 0; i < parts.size(); ++i) {
    result.slice(axis, bounds[i], bounds[i + 1]).copy_from(parts[i].value());
  }
  return record_op("cat", result, parts, {}, [axis, bounds](Backward& pass) {
    for (size_t i = 0; i + 1 < bounds.size(); ++i) {
      pass.set(i, pass.grad().slice(axis, bounds[i], bounds[i + 1]));
    }
  });
}

Variable stack(const std::vector<Variable>& parts, Axis axis) {
  if (parts.empty()) fail("stack: there is nothing to join");
  const Shape& shape = parts.front().shape();
  if (axis < -shape.rank() - 1 || axis > shape.rank()) {
    fail_fmt("stack: shape {} cannot take a new axis at {}", shape, axis);
  }
  std::vector<Variable> layers;
  layers.reserve(parts.size());
  for (const Variable& part : parts) {
    if (part.shape() != shape) fail_fmt("stack: shapes {} and {} differ", shape, part.shape());
    layers.push_back(unsqueeze(part, axis));
  }
  return cat(layers, axis);
}

}  // namespace coppice
