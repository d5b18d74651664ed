#pragma once

#include <memory>
#include <optional>

#include "apps/options/options.h"
#include "nn/optim/moving_average.h"
#include "nn/optim/optimizer.h"

namespace coppice::app {

// What the options make of a finished gradient: clipping, the optimiser with its decay by group,
// and the moving average that follows the weights. The model must outlive it.
class UpdateRule {
 public:
  UpdateRule(const Options& options, const nn::Module& model);

  // Call it outside a captured step.
  void set_learning_rate(double rate) { optimizer_->set_learning_rate(rate); }
  void zero_grad() { optimizer_->zero_grad(); }
  // The gradients are those of the whole batch by now, or under FSDP, this rank's slices of them.
  void step();

  // As when it was made: no momentum, and an average that equals the model.
  void reset();

  // Null without --model-ema.
  nn::MovingAverage* average() const { return average_.get(); }
  // The live tensors, under "optimizer/" and "average/".
  NamedTensors state() const;
  // Zeroes the pruned places of the weights and of all that state.
  void apply_masks() const;

 private:
  const nn::Module& model_;
  std::optional<double> largest_norm_;
  std::unique_ptr<nn::Optimizer> optimizer_;
  std::unique_ptr<nn::MovingAverage> average_;
};

}  // namespace coppice::app
