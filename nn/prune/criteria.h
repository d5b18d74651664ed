#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "nn/module.h"
#include "tensor/types/random.h"

namespace coppice::nn {

// What a criterion may work with. Each rank gets the same, and makes the same calls.
struct Scoring {
  const Module& model;
  RandomKey key{0};
  // Leaves in each parameter's grad() the gradient of the loss on one training batch, summed over
  // the ranks. It changes nothing else in the model.
  std::function<void()> compute_gradients = {};
  // Another model of the same kind, not yet initialised, and the shape of a batch of one sample.
  std::function<std::unique_ptr<Module>()> declare_twin = {};
  Shape sample_shape = {};
  // The weights that compete. prune() fills this in.
  std::vector<Parameter> weights = {};
};

// Says how much each weight matters. The lowest scores are pruned.
class Criterion {
 public:
  virtual ~Criterion() = default;

  // Called before each round of score().
  virtual void prepare(const Scoring&) {}
  // fp32 or fp64, shaped like weight.value(), which under FSDP is this rank's slice. When channels
  // are pruned, `weight` may also be a norm's scale, and an undefined tensor means no score.
  virtual Tensor score(const Parameter& weight) = 0;

  // Whether scores count by their size, so that score() need not make a copy to drop the sign.
  virtual bool ignores_sign() const { return false; }
  // A pruning takes this many steps, with new scores for each.
  virtual int64_t rounds() const { return 1; }
};

// |w|
std::unique_ptr<Criterion> magnitude_criterion();

// w^2, over the sum of the squares in its layer that are as large or larger (Lee et al., 2021).
// Each layer's largest weight scores 1, so none is emptied.
std::unique_ptr<Criterion> lamp_criterion();

// Drawn from the key, the weight's name and the element's place.
std::unique_ptr<Criterion> random_criterion();

// |w dL/dw| on one batch, as a share of the sum over all weights (Lee et al., 2019).
std::unique_ptr<Criterion> snip_criterion();

// w dR/dw, where R is the sum of the outputs for an input of ones, when every value of the model is
// made positive (Tanaka et al., 2020). R overflows fp32 in a deep model, so each rank works on a
// whole copy in fp64. It takes 100 rounds.
std::unique_ptr<Criterion> synflow_criterion();

// The rest are for channels, whose score is the sum of their weights' scores.

// w^2
std::unique_ptr<Criterion> group_magnitude_criterion();

// |w| of norm layers alone (Liu et al., 2017).
std::unique_ptr<Criterion> norm_scale_criterion();

// |w dL/dw|, added up over ten batches: to first order, how much the loss would change without the
// weight (Molchanov et al., 2019).
std::unique_ptr<Criterion> taylor_criterion();

}  // namespace coppice::nn
