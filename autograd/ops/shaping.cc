#include <algorithm>

#include "autograd/ops/internal.h"
#include "base/text.h"

namespace coppice {

Variable reshape(const Variable& x, const Shape& shape) {
  const TracedOp traced(OpKind::kReshape, {x});
  if (shape == x.shape()) return traced.result(x, {{"shape", shape}});
  auto backward = [from = x.shape()](Backward& pass) { pass.set(0, pass.grad().reshape(from)); };
  return traced.result(record_op("reshape", x.value().reshape(shape), {x}, {}, backward),
                       {{"shape", shape}});
}

Variable flatten(const Variable& x, Axis first, Axis last) {
  const TracedOp traced(OpKind::kFlatten, {x});
  Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
  first = resolve_axis("flatten", shape, first);
  last = resolve_axis("flatten", shape, last);
  if (first > last) fail_fmt("flatten: in shape {}, axis {} is after {}", x.shape(), first, last);
  for (int axis = last; axis > first; --axis) {
    shape[first] *= shape[axis];
    shape.erase(axis);
  }
  return traced.result(reshape(x, shape), {{"first", first}, {"last", last}});
}

Variable permute(const Variable& x, const Shape& axes) {
  const TracedOp traced(OpKind::kPermute, {x});
  const Tensor result = x.value().permute(axes);
  Shape resolved = axes;
  Shape inverse = axes;
  for (int i = 0; i < x.rank(); ++i) {
    resolved[i] = resolve_axis("permute", x.shape(), axes[i]);
    inverse[resolved[i]] = i;
  }
  auto backward = [inverse](Backward& pass) { pass.set(0, pass.grad().permute(inverse)); };
  return traced.result(record_op("permute", result, {x}, {}, backward), {{"axes", resolved}});
}

Variable transpose(const Variable& x, Axis first, Axis second) {
  first = resolve_axis("transpose", x.shape(), first);
  second = resolve_axis("transpose", x.shape(), second);
  const TracedOp traced(OpKind::kTranspose, {x});
  auto backward = [=](Backward& pass) { pass.set(0, pass.grad().transpose(first, second)); };
  return traced.result(
      record_op("transpose", x.value().transpose(first, second), {x}, {}, backward),
      {{"first", first}, {"second", second}});
}

Variable squeeze(const Variable& x, Axis axis) {
  const TracedOp traced(OpKind::kSqueeze, {x});
  axis = resolve_axis("squeeze", x.shape(), axis);
  if (x.size(axis) != 1) fail_fmt("squeeze: axis {} of shape {} is not of size 1", axis, x.shape());
  auto backward = [axis](Backward& pass) { pass.set(0, pass.grad().unsqueeze(axis)); };
  return traced.result(record_op("squeeze", x.value().select(axis, 0), {x}, {}, backward),
                       {{"axis", axis}});
}

Variable unsqueeze(const Variable& x, Axis axis) {
  const TracedOp traced(OpKind::kUnsqueeze, {x});
  const Tensor result = x.value().unsqueeze(axis);
  axis = resolve_axis("unsqueeze", result.shape(), axis);
  auto backward = [axis](Backward& pass) { pass.set(0, pass.grad().select(axis, 0)); };
  return traced.result(record_op("unsqueeze", result, {x}, {}, backward), {{"axis", axis}});
}

Variable expand(const Variable& x, const Shape& shape) {
  const TracedOp traced(OpKind::kExpand, {x});
  auto backward = [from = x.shape()](Backward& pass) {
    pass.set(0, internal::sum_to_shape(pass.grad(), from));
  };
  return traced.result(record_op("expand", x.value().expand(shape), {x}, {}, backward),
                       {{"shape", shape}});
}

Variable cat(const std::vector<Variable>& parts, Axis axis) {
  const TracedOp traced(OpKind::kCat, parts);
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
  auto backward = [axis, bounds](Backward& pass) {
    for (size_t i = 0; i + 1 < bounds.size(); ++i) {
      pass.set(i, pass.grad().slice(axis, bounds[i], bounds[i + 1]));
    }
  };
  return traced.result(record_op("cat", result, parts, {}, backward), {{"axis", axis}});
}

Variable stack(const std::vector<Variable>& parts, Axis axis) {
  const TracedOp traced(OpKind::kStack, parts);
  if (parts.empty()) fail("stack: there is nothing to join");
  const Shape& shape = parts.front().shape();
  if (axis < -shape.rank() - 1 || axis > shape.rank()) {
    fail_fmt("stack: shape {} cannot take a new axis at {}", shape, axis);
  }
  if (axis < 0) axis = axis + shape.rank() + 1;
  std::vector<Variable> layers;
  layers.reserve(parts.size());
  for (const Variable& part : parts) {
    if (part.shape() != shape) fail_fmt("stack: shapes {} and {} differ", shape, part.shape());
    layers.push_back(unsqueeze(part, axis));
  }
  return traced.result(cat(layers, axis), {{"axis", axis}});
}

}  // namespace coppice
