#include <algorithm>
#include <bitset>

#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

using AxisSet = std::bitset<kMaxRank>;

AxisSet resolve_axes(const char* op, const Shape& shape, const Axes& axes) {
  if (!axes.listed) return (1U << shape.rank()) - 1;
  AxisSet reduced;
  for (const int64_t axis : *axes.listed) {
    const int resolved = resolve_axis(op, shape, static_cast<int>(axis));
    if (reduced[resolved]) fail_fmt("{}: {} names an axis of {} twice", op, *axes.listed, shape);
    reduced.set(resolved);
  }
  return reduced;
}

Shape list_of(AxisSet reduced) {
  Shape axes;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (reduced[axis]) axes.push_back(axis);
  }
  return axes;
}

Shape reduced_shape(Shape shape, AxisSet reduced, bool keepdim) {
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (!reduced[axis]) continue;
    shape[axis] = 1;
    if (!keepdim) shape.erase(axis);
  }
  return shape;
}

// Kernels reduce the middle axis of [outer, n, inner]. Permuting by `order` brings the reduced axes
// together; if they are already neighbours in `layout`, reshaping to `folded` then copies nothing.
struct Folding {
  Folding(const Shape& shape, AxisSet reduced, Layout layout) {
    Shape memory_order;
    for (int axis = 0; axis < shape.rank(); ++axis) memory_order.push_back(axis);
    if (layout == Layout::kChannelsLast) memory_order = {0, 2, 3, 1};
    std::array<Shape, 3> groups;
    for (const int64_t axis : memory_order) {
      const int group = reduced[axis] ? 1 : groups[1].rank() == 0 ? 0 : 2;
      groups[group].push_back(axis);
      folded[group] *= shape[axis];
    }
    for (const Shape& group : groups) {
      for (const int64_t axis : group) order.push_back(axis);
    }
  }

  Shape order;
  Shape folded{1, 1, 1};
};

int64_t count_over(const Shape& shape, AxisSet reduced) {
  return Folding(shape, reduced, Layout::kRowMajor).folded[1];
}

// The reduced axes stay, with size 1.
Tensor scaled_sum(const Tensor& x, AxisSet reduced, double scale, DType dtype) {
  const Layout layout = x.preferred_layout();
  const auto [order, folded] = Folding(x.shape(), reduced, layout);
  const Tensor input = x.permute(order).contiguous().reshape(folded);
  const Tensor output =
      Tensor::empty(x.runtime(), reduced_shape(x.shape(), reduced, true), {dtype, layout});
  x.runtime().launch(kernel::Sum{
      .scale = scale, .input = input, .output = output.flat().reshape({folded[0], folded[2]})});
  return output;
}

Variable sum_op(const char* op, const Variable& x, AxisSet reduced, bool keepdim, double scale) {
  const Tensor kept = scaled_sum(x.value(), reduced, scale, x.dtype());
  const Tensor result = kept.reshape(reduced_shape(x.shape(), reduced, keepdim));
  return record_op(op, result, {x}, {},
                   [scale, from = x.shape(), kept_shape = kept.shape()](Backward& pass) {
                     const Tensor grad = scale == 1 ? pass.grad() : (pass.grad() * scale).value();
                     pass.set(0, grad.reshape(kept_shape).expand(from));
                   });
}

enum class Wanted { kValue, kPlace };

Variable extreme_op(OpKind kind, bool largest, Wanted wanted, const Variable& x, const Axes& axes,
                    bool keepdim) {
  const char* op = to_string(kind);
  const TracedOp traced(kind, {x});
  const AxisSet reduced = resolve_axes(op, x.shape(), axes);
  const auto [order, folded] = Folding(x.shape(), reduced, Layout::kRowMajor);
  if (folded[1] == 0) {
    fail_fmt("{}: shape {} has no elements along the reduced axes", op, x.shape());
  }
  const Variable candidates = reshape(permute(x, order), folded);
  const Tensor input = candidates.value().to(internal::at_least_int64(x.dtype())).contiguous();
  const Tensor places = Tensor::empty(x.runtime(), {folded[0], folded[2]}, {DType::kInt64});
  x.runtime().launch(kernel::FindExtreme{.largest = largest, .input = input, .index = places});

  const Shape shape = reduced_shape(x.shape(), reduced, keepdim);
  const Variable found = wanted == Wanted::kPlace
                             ? places
                             : internal::gather_middle(op, candidates, places.unsqueeze(1));
  return traced.result(reshape(found, shape), {{"axes", list_of(reduced)}, {"keepdim", keepdim}});
}

Tensor running_sums(const Tensor& x, int axis, bool reversed) {
  const Tensor input = x.contiguous().reshape(internal::fold_around(x.shape(), axis));
  const Tensor output = input.empty_like(x.dtype());
  x.runtime().launch(kernel::CumulativeSum{.reversed = reversed, .input = input, .output = output});
  return output.reshape(x.shape());
}

Variable top_places(const Variable& x, int64_t k, int axis, bool largest) {
  const TracedOp traced(OpKind::kTopk, {x});
  // The kernel works on rows, so the axis goes last and comes back afterwards.
  const Tensor moved = x.value().transpose(axis, -1);
  Shape shape = moved.shape();
  const Shape folded = internal::fold_around(shape, shape.rank() - 1);
  const Tensor input =
      moved.reshape({folded[0], folded[1]}).to(internal::at_least_int64(x.dtype())).contiguous();
  const Tensor places = Tensor::empty(x.runtime(), {folded[0], k}, {DType::kInt64});
  x.runtime().launch(kernel::Sort{.descending = largest, .input = input, .index = places});
  shape[-1] = k;
  return traced.result(places.reshape(shape).transpose(axis, -1),
                       {{"axis", axis}, {"k", k}, {"largest", largest}});
}

}  // namespace

Tensor internal::sum_to_shape(const Tensor& grad, const Shape& shape) {
  if (grad.shape() == shape) return grad;
  const int added = grad.rank() - shape.rank();
  AxisSet reduced;
  for (int axis = 0; axis < grad.rank(); ++axis) {
    reduced[axis] = axis < added || shape[axis - added] != grad.size(axis);
  }
  return scaled_sum(grad, reduced, 1, accumulator_of(grad.dtype())).reshape(shape);
}

Variable sum(const Variable& x, const Axes& axes, bool keepdim) {
  const TracedOp traced(OpKind::kSum, {x});
  const AxisSet reduced = resolve_axes("sum", x.shape(), axes);
  return traced.result(
      sum_op("sum", cast(x, internal::at_least_int64(x.dtype())), reduced, keepdim, 1),
      {{"axes", list_of(reduced)}, {"keepdim", keepdim}});
}

Variable mean(const Variable& x, const Axes& axes, bool keepdim) {
  const TracedOp traced(OpKind::kMean, {x});
  const AxisSet reduced = resolve_axes("mean", x.shape(), axes);
  const double scale = 1 / static_cast<double>(count_over(x.shape(), reduced));
  const DType wide = is_floating(x.dtype()) ? x.dtype() : internal::exact_enough_for(x.dtype());
  const Variable result = sum_op("mean", cast(x, wide), reduced, keepdim, scale);
  return traced.result(cast(result, internal::at_least_floating(x.dtype())),
                       {{"axes", list_of(reduced)}, {"keepdim", keepdim}});
}

Variable variance(const Variable& x, const Axes& axes, bool keepdim, int64_t correction) {
  const TracedOp traced(OpKind::kVariance, {x});
  const AxisSet reduced = resolve_axes("variance", x.shape(), axes);
  const int64_t divisor = std::max<int64_t>(count_over(x.shape(), reduced) - correction, 0);
  const DType dtype = internal::at_least_floating(x.dtype());
  const Variable wide = cast(x, internal::exact_enough_for(x.dtype()));
  const Variable deviation = wide - mean(wide, axes, true);
  const double scale = 1 / static_cast<double>(divisor);
  return traced.result(
      cast(sum_op("variance", deviation * deviation, reduced, keepdim, scale), dtype),
      {{"axes", list_of(reduced)}, {"keepdim", keepdim}, {"correction", correction}});
}

Variable max(const Variable& x, const Axes& axes, bool keepdim) {
  return extreme_op(OpKind::kMax, true, Wanted::kValue, x, axes, keepdim);
}

Variable min(const Variable& x, const Axes& axes, bool keepdim) {
  return extreme_op(OpKind::kMin, false, Wanted::kValue, x, axes, keepdim);
}

Variable argmax(const Variable& x, const Axes& axes, bool keepdim) {
  return extreme_op(OpKind::kArgmax, true, Wanted::kPlace, x, axes, keepdim);
}

Variable argmin(const Variable& x, const Axes& axes, bool keepdim) {
  return extreme_op(OpKind::kArgmin, false, Wanted::kPlace, x, axes, keepdim);
}

Variable cumsum(const Variable& x, Axis axis) {
  axis = resolve_axis("cumsum", x.shape(), axis);
  const TracedOp traced(OpKind::kCumsum, {x});
  const Tensor sums = running_sums(x.value().to(internal::at_least_int64(x.dtype())), axis, false);
  auto backward = [axis](Backward& pass) { pass.set(0, running_sums(pass.grad(), axis, true)); };
  return traced.result(record_op("cumsum", sums, {x}, {}, backward), {{"axis", axis}});
}

Sorted sort(const Variable& x, Axis axis, bool descending) {
  return topk(x, x.size(resolve_axis("sort", x.shape(), axis)), axis, descending);
}

Sorted topk(const Variable& x, int64_t k, Axis axis, bool largest) {
  axis = resolve_axis("topk", x.shape(), axis);
  if (k < 0 || k > x.size(axis)) {
    fail_fmt("topk: cannot take {} along axis {} of shape {}", k, axis, x.shape());
  }
  const Variable indices = top_places(x, k, axis, largest);
  return {gather(x, axis, indices), indices};
}

}  // namespace coppice
