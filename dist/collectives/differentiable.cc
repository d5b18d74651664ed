#include "dist/collectives/differentiable.h"

#include "autograd/record_op.h"
#include "base/text.h"
#include "dist/collectives/custom_collective.h"

namespace coppice::dist {
namespace {

int axis_of(const char* op, const Variable& x, int axis) {
  if (!x.is_defined()) fail_fmt("{}: the variable is undefined", op);
  return resolve_axis(op, x.shape(), axis);
}

// The collectives below compare only shapes, which different axes may leave equal.
void agree_on(ProcessGroup& group, const std::string& call) {
  start_collective(group, call, {}, [](const CollectiveContext&) {}).wait();
}

// [..., ranks * n, ...] as [ranks, ..., n, ...].
Tensor split_into_rows(const char* op, const Tensor& whole, int axis, int ranks) {
  if (whole.size(axis) % ranks != 0) {
    fail_fmt("{}: axis {} of shape {} does not split equally among {} ranks", op, axis,
             whole.shape(), ranks);
  }
  Shape shape = whole.shape();
  shape[axis] /= ranks;
  shape.insert(axis, ranks);
  Tensor rows = whole.reshape(shape);
  for (; axis > 0; --axis) rows = rows.transpose(axis, axis - 1);
  return rows;
}

// The inverse.
Tensor join_rows(Tensor rows, int axis) {
  Shape shape = rows.select(0, 0).shape();
  shape[axis] *= rows.size(0);
  for (int at = 0; at < axis; ++at) rows = rows.transpose(at, at + 1);
  return rows.reshape(shape);
}

// Always row-major, since the ranks' layouts must agree.
Tensor summed(ProcessGroup& group, const Tensor& term) {
  Tensor sum = Tensor::empty(term.runtime(), term.shape(), {.dtype = term.dtype()});
  sum.copy_from(term);
  group.all_reduce(sum);
  return sum;
}

Tensor exchanged(ProcessGroup& group, const Tensor& x, int split_axis, int join_axis) {
  return join_rows(group.all_to_all(split_into_rows("all_to_all", x, split_axis, group.size())),
                   join_axis);
}

}  // namespace

Variable all_reduce(ProcessGroup& group, const Variable& x) {
  return record_op("all_reduce", summed(group, x.value()), {x}, {},
                   [](Backward& pass) { pass.set(0, pass.grad()); });
}

Variable sum_gradient(ProcessGroup& group, const Variable& x) {
  return record_op("sum_gradient", x.value(), {x}, {},
                   [link = ProcessGroup::Link(group)](Backward& pass) {
                     pass.set(0, summed(*link, pass.grad()));
                   });
}

Variable all_gather(ProcessGroup& group, const Variable& x, int axis) {
  axis = axis_of("all_gather", x, axis);
  agree_on(group, fmt::format("all_gather along axis {}", axis));
  const int64_t length = x.shape()[axis];
  return record_op("all_gather", join_rows(group.all_gather(x.value()), axis), {x}, {},
                   [axis, length, first = length * group.rank()](Backward& pass) {
                     pass.set(0, pass.grad().slice(axis, first, first + length));
                   });
}

Variable reduce_scatter(ProcessGroup& group, const Variable& x, int axis) {
  axis = axis_of("reduce_scatter", x, axis);
  const Tensor rows = split_into_rows("reduce_scatter", x.value(), axis, group.size());
  agree_on(group, fmt::format("reduce_scatter along axis {}", axis));
  return record_op("reduce_scatter", group.reduce_scatter(rows), {x}, {},
                   [axis, link = ProcessGroup::Link(group)](Backward& pass) {
                     pass.set(0, join_rows(link->all_gather(pass.grad()), axis));
                   });
}

Variable all_to_all(ProcessGroup& group, const Variable& x, int split_axis, int join_axis) {
  const int split = axis_of("all_to_all", x, split_axis);
  const int joined = axis_of("all_to_all", x, join_axis);
  agree_on(group, fmt::format("all_to_all from axis {} to axis {}", split, joined));
  return record_op("all_to_all", exchanged(group, x.value(), split, joined), {x}, {},
                   [split, joined, link = ProcessGroup::Link(group)](Backward& pass) {
                     pass.set(0, exchanged(*link, pass.grad(), joined, split));
                   });
}

}  // namespace coppice::dist
