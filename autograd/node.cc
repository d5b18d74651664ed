#include "autograd/node.h"

#include <utility>

#include "base/error.h"
#include "tensor/captured_step.h"

namespace coppice {

// Left to itself, each node would destroy its inputs, and a long chain would overflow the stack.
Node::~Node() {
  std::vector<std::shared_ptr<Node>> doomed = std::move(inputs);
  while (!doomed.empty()) {
    const std::shared_ptr<Node> node = std::move(doomed.back());
    doomed.pop_back();
    if (node.use_count() != 1) continue;
    for (std::shared_ptr<Node>& input : node->inputs) doomed.push_back(std::move(input));
    node->inputs.clear();
  }
}

Tensor Leaf::lend_buffer(const TensorOptions& options) {
  if (has_grad || is_lent_ || !buffer.is_defined() || buffer.dtype() != options.dtype ||
      !buffer.is_contiguous(options.layout) || !gradient_hooks.live().empty())
    return {};
  is_lent_ = true;
  return buffer;
}

std::vector<Tensor> Leaf::backward(Tensor grad) {
  const bool was_lent = std::exchange(is_lent_, false);
  if (!requires_grad) return {};  // It was frozen after the forward pass.
  if (!buffer.is_defined()) {
    buffer = Tensor::empty(grad.runtime(), shape, {dtype, layout_, Purpose::kGradients});
  }
  if (has_grad) {
    buffer.add_in_place(grad);
  } else if (!was_lent || !grad.shares_memory_with(buffer) || grad.offset() != buffer.offset()) {
    buffer.copy_from(grad);
  }
  note_gradient();
  for (const auto& hook : accumulated_hooks.live()) (*hook)();
  return {};
}

void Leaf::note_gradient() {
  if (wants_dense_grad && has_grad && pruned_grad != PrunedGrad::kTrue) {
    fail(
        "backward: set_dense_grad(true) cannot add to a gradient that skipped the pruned weights. "
        "Call zero_grad() first.");
  }
  has_grad = true;
  pruned_grad = mask.is_defined() && !wants_dense_grad ? PrunedGrad::kPartial : PrunedGrad::kTrue;
  if (!buffer.runtime().is_capturing()) return;
  CapturedStep::before_each_replay(buffer.runtime(), [self = weak_from_this(), made = pruned_grad] {
    const std::shared_ptr<Leaf> leaf = self.lock();
    if (!leaf) return;
    if (leaf->wants_dense_grad && made != PrunedGrad::kTrue) {
      fail(
          "CapturedStep::replay: the step was captured before set_dense_grad(true), and skips the "
          "gradients of pruned weights. Run this step eagerly, or capture it again.");
    }
    leaf->pruned_grad = made;
  });
}

}  // namespace coppice
