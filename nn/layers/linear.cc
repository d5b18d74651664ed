#include "nn/layers/linear.h"

#include "autograd/ops/matmul.h"
#include "base/text.h"

namespace coppice::nn {

Linear::Linear(int64_t in, int64_t out, const LinearOptions& options)
    : weight_(
          add_parameter("weight", {{out, in},
                                   options.weight_initializer.value_or(Initializer::for_fan_in(in)),
                                   Prunable::kYes})) {
  if (in < 0 || out < 0) fail_fmt("Linear: it cannot turn {} features into {}", in, out);
  if (!options.bias) return;
  bias_ = add_parameter("bias",
                        {{out}, options.bias_initializer.value_or(Initializer::for_fan_in(in))});
}

Variable Linear::forward(const Variable& input) {
  return bias_ ? linear(input, weight_, *bias_) : linear(input, weight_);
}

}  // namespace coppice::nn
