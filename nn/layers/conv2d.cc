#include "nn/layers/conv2d.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace coppice::nn {
namespace {

Initializer default_initializer(const Shape& weight) {
  return Initializer::for_fan_in(weight.count() / weight[0]);
}

Parameter make_weight(int64_t in, int64_t out, Size2d kernel, const Conv2dOptions& options) {
  const int64_t groups = options.groups;
  if (std::min({in, out, kernel.height, kernel.width, groups}) < 1) {
    fail("Conv2d: channels, kernel size and groups must be at least 1");
  }
  if (in % groups != 0 || out % groups != 0) {
    fail_fmt("Conv2d: {} and {} channels cannot both be cut into {} groups", in, out, groups);
  }
  const Shape shape{out, in / groups, kernel.height, kernel.width};
  return {shape, options.weight_initializer.value_or(default_initializer(shape)), Prunable::kYes};
}

}  // namespace

Conv2d::Conv2d(int64_t in, int64_t out, Size2d kernel, const Conv2dOptions& options)
    : options_{options.stride, options.padding, options.dilation, options.groups},
      weight_(add_parameter("weight", make_weight(in, out, kernel, options))) {
  if (!options.bias) return;
  bias_ = add_parameter(
      "bias", {{out}, options.bias_initializer.value_or(default_initializer(weight_.shape()))});
}

Variable Conv2d::forward(const Variable& input) {
  return conv2d(input, weight_, bias_ ? Variable(*bias_) : Variable(), options_);
}

}  // namespace coppice::nn
