#include "nn/layers/attention.h"

#include "autograd/ops/attention.h"
#include "autograd/ops/matmul.h"
#include "base/text.h"

namespace coppice::nn {

SelfAttention::SelfAttention(int64_t width, int64_t heads)
    : heads_(heads),
      in_weight_(add_parameter(
          "in_proj_weight",
          {{3 * width, width}, Initializer::xavier(width, 3 * width), Prunable::kYes})),
      in_bias_(add_parameter("in_proj_bias", {{3 * width}, Initializer::constant(0)})),
      out_(add<Linear>("out_proj", width, width,
                       LinearOptions{.bias_initializer = Initializer::constant(0)})) {
  if (width < 1 || heads < 1 || width % heads != 0) {
    fail_fmt("SelfAttention: a width of {} cannot be cut into {} heads", width, heads);
  }
}

Variable SelfAttention::forward(const Variable& input) {
  return out_(self_attention(linear(input, in_weight_, in_bias_), heads_));
}

}  // namespace coppice::nn
