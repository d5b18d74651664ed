#include "autograd/leaf.h"

namespace coppice {

std::vector<Tensor> Leaf::backward(Tensor grad) {
  if (!buffer.is_defined()) {
    buffer = Tensor::empty(grad.runtime(), shape, {dtype, layout_, Purpose::kGradients});
  }
  if (has_grad) {
    buffer.add_in_place(grad);
  } else {
    buffer.copy_from(grad);
  }
  has_grad = true;
  for (const auto& hook : accumulated_hooks.live()) (*hook)();
  return {};
}

}  // namespace coppice
