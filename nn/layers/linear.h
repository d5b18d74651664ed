#pragma once

#include <cstdint>
#include <optional>

#include "nn/module.h"

namespace coppice::nn {

struct LinearOptions {
  bool bias = true;
  // By default, PyTorch's.
  std::optional<Initializer> weight_initializer = {};
  std::optional<Initializer> bias_initializer = {};
};

// Turns [..., in] into [..., out], with a prunable `weight` [out, in] and a `bias` [out].
class Linear : public Module {
 public:
  Linear(int64_t in, int64_t out, const LinearOptions& options = {});

  Variable forward(const Variable& input) override;

  const Parameter& weight() const { return weight_; }

 private:
  Parameter weight_;
  std::optional<Parameter> bias_;
};

}  // namespace coppice::nn
