#pragma once

#include <memory>
#include <optional>

#include "apps/cli/options.h"
#include "nn/optim/moving_average.h"
#include "nn/optim/optimizer.h"
#include "nn/optim/schedule.h"

namespace coppice::app {

// What the options make of a finished gradient: clipping, the optimiser with its decay by group,
// and the moving average that follows the weights. The model must outlive it.
class UpdateRule {
 public:
  // Under ZeRO-1, the optimiser has only the `own` parameters.
  UpdateRule(const TrainingOptions& options, const nn::Module& model,
             const std::vector<nn::Parameter>* own = nullptr);

  nn::Optimizer& optimizer() const { return *optimizer_; }
  // For --clip-grad-norm, once the gradients are those of the whole batch.
  void clip_gradients() const;

  // As when it was made: no momentum, and an average that equals the model.
  void reset();

  // Null without --model-ema.
  nn::MovingAverage* average() const { return average_.get(); }
  void update_average(double decay) const;
  // The live tensors, under "optimizer/" and "average/".
  NamedTensors state() const;
  // Zeroes the pruned places of the weights and of all that state.
  void apply_masks() const;

 private:
  const nn::Module& model_;
  std::optional<double> largest_norm_;
  std::unique_ptr<nn::Optimizer> optimizer_;
  std::unique_ptr<nn::MovingAverage> average_;
  NamedTensors frozen_;
};

// What the options ask for at each step of a level.

nn::Schedule make_schedule(const TrainingOptions& options, int64_t steps_per_epoch);

// The decay with which the moving average is updated after `step`, if it is updated then.
std::optional<double> average_decay_at(const TrainingOptions& options, int64_t step,
                                       int64_t steps_per_epoch);

}  // namespace coppice::app
