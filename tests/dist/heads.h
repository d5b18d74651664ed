#pragma once

#include "autograd/ops/ops.h"
#include "nn/module.h"

namespace coppice::test {

// Three parameters of two ones each, so that gradients can be worked out by hand.
class Heads : public nn::Module {
 public:
  explicit Heads(Runtime& runtime) { initialize(runtime, 0); }

  void zero_grad() const {
    for (const nn::Parameter& parameter : parameters()) parameter.zero_grad();
  }

  const nn::Parameter a = add_parameter("a", {{2}, nn::Initializer::constant(1)});
  const nn::Parameter b = add_parameter("b", {{2}, nn::Initializer::constant(1)});
  const nn::Parameter c = add_parameter("c", {{2}, nn::Initializer::constant(1)});
};

// Its gradient for `x` is `slope`.
inline Variable line(const Variable& x, double slope) { return sum(x * slope); }

}  // namespace coppice::test
