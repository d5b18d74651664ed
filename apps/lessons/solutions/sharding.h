#pragma once

#include "apps/lessons/lesson.h"

// The answer to exercises/sharding.cc.
namespace coppice::lesson {

inline Variable sharded_linear(dist::ProcessGroup& group, const Variable& x, const Variable& rows) {
  const auto whole_weight = [&group, own = rows.value()] {
    return group.all_gather(own).reshape({-1, own.size(1)});
  };
  const Variable y = linear(x.detach(), whole_weight());
  // Only the input is saved for backward. The whole weight is freed here, and gathered again.
  return record_op(
      "sharded linear", y.value(), {x, rows}, {x.value()}, [&group, whole_weight](Backward& pass) {
        pass.set(0, matmul(pass.grad(), whole_weight()));
        const Tensor own_term = matmul(transpose(pass.grad(), 0, 1), pass.saved(0)).value();
        // Of the sum over the ranks, each needs only the rows that it will update.
        pass.set(1, group.reduce_scatter(own_term.reshape({group.size(), -1, own_term.size(1)})));
      });
}

}  // namespace coppice::lesson
