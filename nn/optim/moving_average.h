#pragma once

#include <functional>

#include "nn/module.h"

namespace coppice::nn {

// An exponential moving average of a model's parameters and floating buffers, as torchvision's
// reference script keeps. Counters are copied. The model must outlive it.
class MovingAverage {
 public:
  // Starts as a copy of the model, which is initialised.
  explicit MovingAverage(const Module& model);

  // average = decay * average + (1 - decay) * model, in one launch. A decay of 0 copies the model.
  void update(double decay);
  // Zeroes the pruned places at once, after the masks or the averages were changed.
  void apply_masks() const;

  // Calls `use` while the model holds the averages, and then gives it its own values back.
  void lend_to_model(const std::function<void()>& use) const;

  // Under the model's names. The tensors are the live ones: to restore a state, copy into them.
  const NamedTensors& state_dict() const;

 private:
  void swap_with_model() const;

  const Module& model_;
  NamedTensors averages_;
};

}  // namespace coppice::nn
