#include "dist/ddp/communication_hook.h"

#include "dist/collectives/fixed_order_sum.h"

namespace coppice::dist {

FinishSum all_reduce_hook(ProcessGroup& group, const Tensor& gradients, int /*bucket*/) {
  return [sum = group.start_all_reduce(gradients)]() mutable { sum.wait(); };
}

FinishSum bf16_compression_hook(ProcessGroup& group, const Tensor& gradients, int /*bucket*/) {
  const Tensor halves = gradients.empty_like(DType::kBFloat16, Purpose::kCommunication);
  halves.copy_from(gradients);
  return [gradients, halves, sum = start_tree_sum(group, {halves}, group.size())]() mutable {
    sum.wait();
    gradients.copy_from(halves);
  };
}

}  // namespace coppice::dist
