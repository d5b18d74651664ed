#pragma once

#include <vector>

#include "tensor/conformance/trial.h"

namespace coppice::conformance {

// A mask over weights of some shape and strides; or for a dense layer, none.
class Pruning {
 public:
  Pruning(Trial& trial, const Spec& weight, bool is_pruned);

  View mask() const { return mask_; }
  // Noise where a weight is live, and 0 elsewhere.
  Operand& weights() const;
  // Where a weight is pruned, its gradient may be 0 too.
  Tolerance for_gradient(Tolerance tolerance) const;

 private:
  Trial& trial_;
  Spec weight_;
  std::vector<bool> live_;
  View mask_;
};

}  // namespace coppice::conformance
