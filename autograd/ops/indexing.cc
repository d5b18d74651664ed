#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

using internal::fold_around;

// `view` picks a part of a tensor. Its gradient goes to the same part of a tensor of zeros.
template <class ViewOf>
Variable view_op(const char* op, const Variable& x, ViewOf view) {
  const TensorOptions options{x.dtype(), x.value().preferred_layout()};
  return record_op(op, view(x.value()), {x}, {}, [view, options, from = x.shape()](Backward& pass) {
    const Tensor grad_input = Tensor::zeros(pass.grad().runtime(), from, options);
    view(grad_input).copy_from(pass.grad());
    pass.set(0, grad_input);
  });
}

// As [outer, the length of `list`, inner].
Variable take(const char* op, const Variable& x, int axis, const Tensor& list) {
  const Shape folded = fold_around(x.shape(), axis);
  const Tensor index = list.unsqueeze(1).expand({folded[0], list.count(), folded[2]});
  return internal::gather_middle(op, reshape(x, folded), index);
}

// The part of `x` that `indices` reach: as large as they are, on every axis but `whole`.
Variable reached_by(const Shape& indices, Variable x, int whole) {
  for (int i = 0; i < x.rank(); ++i) {
    if (i != whole && indices[i] < x.size(i)) x = slice(x, i, 0, indices[i]);
  }
  return x;
}

bool fits_within(const Shape& indices, const Shape& shape, int but_for_axis) {
  if (indices.rank() != shape.rank()) return false;
  for (int i = 0; i < shape.rank(); ++i) {
    if (i != but_for_axis && indices[i] > shape[i]) return false;
  }
  return true;
}

// `values` broadcast to the shape of `index`.
Tensor scattered(const Tensor& x, int axis, const Tensor& index, const Tensor& values) {
  const Shape listed = fold_around(index.shape(), axis);
  const Tensor input = values.to(x.dtype()).expand(index.shape()).contiguous().reshape(listed);
  const Tensor places = index.reshape(listed);
  Tensor result = x.clone();
  const Tensor part = reached_by(index.shape(), result, axis).value();
  const Tensor dense = part.contiguous();
  x.runtime().launch(kernel::Scatter{.op = "scatter",
                                     .input = input,
                                     .index = places,
                                     .output = dense.reshape(fold_around(part.shape(), axis))});
  if (!dense.shares_memory_with(part)) part.copy_from(dense);
  return result;
}

void scatter_backward(Backward& pass, int axis) {
  const Tensor& grad = pass.grad();
  const Tensor& index = pass.saved(0);
  Runtime& runtime = grad.runtime();
  if (pass.needs(0)) pass.set(0, scattered(grad, axis, index, Tensor::zeros(runtime, {})));
  if (!pass.needs(1)) return;
  Tensor turns = arange(runtime, index.size(axis)).value();
  for (int i = axis + 1; i < index.rank(); ++i) turns = turns.unsqueeze(-1);
  const Tensor winners =
      scattered(Tensor::zeros(runtime, grad.shape(), {DType::kInt64}), axis, index, turns);
  pass.set(1, where(equal(gather(winners, axis, index), turns), gather(grad, axis, index), 0));
}

}  // namespace

Variable internal::gather_middle(const char* op, const Variable& x, const Tensor& index) {
  const Variable index_operand = index;
  Runtime& runtime = common_runtime(op, {&x, &index_operand});
  const Tensor input = x.value().contiguous();
  const Tensor output = Tensor::empty(runtime, index.shape(), {x.dtype()});
  runtime.launch(kernel::Gather{.op = op, .input = input, .index = index, .output = output});

  return record_op(op, output, {x}, {index}, [op, from = x.shape()](Backward& pass) {
    const Tensor grad = pass.grad().to(accumulator_of(pass.grad().dtype())).contiguous();
    const Tensor sums = Tensor::zeros(grad.runtime(), from, {grad.dtype()});
    grad.runtime().launch(
        kernel::ScatterAdd{.op = op, .input = grad, .index = pass.saved(0), .output = sums});
    pass.set(0, sums);
  });
}

Variable slice(const Variable& x, Axis axis, int64_t begin, int64_t end, int64_t step) {
  axis = resolve_axis("slice", x.shape(), axis);
  const TracedOp traced(OpKind::kSlice, {x});
  const auto view = [=](const Tensor& all) { return all.slice(axis, begin, end, step); };
  return traced.result(view_op("slice", x, view),
                       {{"axis", axis}, {"begin", begin}, {"end", end}, {"step", step}});
}

Variable select(const Variable& x, Axis axis, int64_t index) {
  axis = resolve_axis("select", x.shape(), axis);
  const TracedOp traced(OpKind::kSelect, {x});
  const auto view = [=](const Tensor& all) { return all.select(axis, index); };
  return traced.result(view_op("select", x, view), {{"axis", axis}, {"index", index}});
}

Variable index_select(const Variable& x, Axis axis, const Variable& indices) {
  const TracedOp traced(OpKind::kIndexSelect, {x, indices});
  axis = resolve_axis("index_select", x.shape(), axis);
  if (indices.rank() != 1) {
    fail_fmt("index_select: the indices into {} must be a list, not {}", x.shape(),
             indices.shape());
  }
  Shape shape = x.shape();
  shape[axis] = indices.size(0);
  const Tensor list = internal::as_indices("index_select", indices);
  return traced.result(reshape(take("index_select", x, axis, list), shape), {{"axis", axis}});
}

Variable gather(const Variable& x, Axis axis, const Variable& indices) {
  const TracedOp traced(OpKind::kGather, {x, indices});
  axis = resolve_axis("gather", x.shape(), axis);
  if (!fits_within(indices.shape(), x.shape(), axis)) {
    fail_fmt("gather: indices {} do not fit {} along axis {}", indices.shape(), x.shape(), axis);
  }
  Variable source = reached_by(indices.shape(), x, axis);
  const Tensor index =
      internal::as_indices("gather", indices).reshape(fold_around(indices.shape(), axis));
  source = reshape(source, fold_around(source.shape(), axis));
  return traced.result(reshape(internal::gather_middle("gather", source, index), indices.shape()),
                       {{"axis", axis}});
}

Variable scatter(const Variable& x, Axis axis, const Variable& indices, const Operand& source) {
  constexpr int kNoAxis = -1;
  const TracedOp traced(OpKind::kScatter, {x, indices, source});
  Runtime& runtime = internal::common_runtime("scatter", {&x, &indices, &source.variable});
  axis = resolve_axis("scatter", x.shape(), axis);
  const Shape& shape = indices.shape();
  if (!fits_within(shape, x.shape(), axis)) {
    fail_fmt("scatter: indices {} do not fit {} along axis {}", shape, x.shape(), axis);
  }
  if (!source.is_number && !fits_within(shape, source.variable.shape(), kNoAxis)) {
    fail_fmt("scatter: indices {} do not fit source {}", shape, source.variable.shape());
  }
  if (is_floating(source.dtype) && !is_floating(x.dtype())) {
    fail_fmt("scatter: {} {} cannot take a floating source. Use cast().", x.dtype(), x.shape());
  }
  const Variable values = source.is_number ? internal::tensor_of(source, runtime, x.dtype())
                                           : reached_by(shape, source.variable, kNoAxis);
  const Tensor index = internal::as_indices("scatter", indices);
  auto backward = [axis](Backward& pass) { scatter_backward(pass, axis); };
  return traced.result(record_op("scatter", scattered(x.value(), axis, index, values.value()),
                                 {x, values}, {index}, backward),
                       {{"axis", axis}});
}

Variable embedding(const Variable& indices, const Variable& table) {
  const TracedOp traced(OpKind::kEmbedding, {indices, table});
  if (table.rank() != 2) {
    fail_fmt("embedding: the table for indices {} must be [rows, width], not {}", indices.shape(),
             table.shape());
  }
  Shape shape = indices.shape();
  shape.push_back(table.size(1));
  const Tensor list = internal::as_indices("embedding", indices).reshape({indices.shape().count()});
  return traced.result(reshape(take("embedding", table, 0, list), shape));
}

}  // namespace coppice
