#include "autograd/leaf.h"

namespace coppice {

Tensor Leaf::lend_buffer(const TensorOptions& options) {
  if (has_grad || is_lent_ || !buffer.is_defined() || buffer.dtype() != options.dtype ||
      !buffer.is_contiguous(options.layout) || !gradient_hooks.live().empty())
    return {};
  is_lent_ = true;
  return buffer;
}

std::vector<Tensor> Leaf::backward(Tensor grad) {
  if (!buffer.is_defined()) {
    buffer = Tensor::empty(grad.runtime(), shape, {dtype, layout_, Purpose::kGradients});
  }
  if (has_grad) {
    buffer.add_in_place(grad);
  } else if (!is_lent_ || !grad.shares_memory_with(buffer) || grad.offset() != buffer.offset()) {
    buffer.copy_from(grad);
  }
  has_grad = true;
  is_lent_ = false;
  for (const auto& hook : accumulated_hooks.live()) (*hook)();
  return {};
}

}  // namespace coppice
