#pragma once

#include "autograd/variable.h"
#include "dist/collectives/process_group.h"

// Collectives that autograd can differentiate, as tensor parallelism needs them.
//
// A value is either a rank's own, or shared: the same on all ranks, which all compute the same from
// it and so each hold its whole gradient. The loss is shared. Every rank must run backward through
// the same of these ops, while the group is open.

namespace coppice::dist {

// Own to shared: the sum over the ranks. The gradient passes unchanged. Megatron-LM's g.
Variable all_reduce(ProcessGroup& group, const Variable& x);

// Shared to own: `x` itself, for ranks that go on to compute different things from it. Its gradient
// is summed over the ranks. Megatron-LM's f.
Variable sum_gradient(ProcessGroup& group, const Variable& x);

// Own to shared: the ranks' values, joined along `axis`. A rank keeps its part of the gradient.
Variable all_gather(ProcessGroup& group, const Variable& x, int axis);

// Own to own: this rank's equal part, along `axis`, of the sum. The gradient is all-gathered.
Variable reduce_scatter(ProcessGroup& group, const Variable& x, int axis);

// Own to own: rank r gets part r, along `split_axis`, of every rank's value, and joins those along
// `join_axis`. The gradient goes back the same way.
Variable all_to_all(ProcessGroup& group, const Variable& x, int split_axis, int join_axis);

}  // namespace coppice::dist
