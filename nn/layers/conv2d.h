#pragma once

#include <cstdint>
#include <optional>

#include "autograd/ops/convolution.h"
#include "nn/module.h"

namespace coppice::nn {

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  // By default, PyTorch's.
  std::optional<Initializer> weight_initializer;
  std::optional<Initializer> bias_initializer;
};

// Has a prunable `weight` [out, in / groups, kH, kW] and a `bias` [out].
class Conv2d : public Module {
 public:
  Conv2d(int64_t in, int64_t out, Size2d kernel, const Conv2dOptions& options = {});

  Variable forward(const Variable& input) override;

  const Parameter& weight() const { return weight_; }

 private:
  ConvOptions options_;
  Parameter weight_;
  std::optional<Parameter> bias_;
};

}  // namespace coppice::nn
