#pragma once

#include <cstdint>
#include <vector>

// Learning rates. They have no state, so a rewind or a resume needs only the step.
namespace coppice::nn {

// Half a cosine wave from `base_rate` at step 0 to zero at `total_steps`, as PyTorch's
// CosineAnnealingLR; after that it stays at zero.
double cosine_schedule(double base_rate, int64_t step, int64_t total_steps);

// A warm-up, and then a shape over the epochs that remain, as PyTorch's SequentialLR joins them.
struct Schedule {
  enum class Shape {
    kConstant,
    kCosine,      // Falls to `least_rate`.
    kStep,        // Times `gamma` every `step_epochs`.
    kMultiStep,   // Times `gamma` at each of `milestones`.
    kTriangular,  // Rises from a fifth of the rate over a fifth of the steps, then falls to
                  // `least_rate`.
    kOneCycle,    // PyTorch's OneCycleLR with its defaults, but with a constant momentum.
  };

  double rate_at(int64_t step) const;

  double base_rate;
  int64_t epochs;
  int64_t steps_per_epoch;
  Shape shape = Shape::kCosine;
  // The rate changes only between epochs, as when a PyTorch scheduler is stepped once in each.
  bool by_epoch = false;

  int64_t warmup_epochs = 0;
  double warmup_factor = 0.01;  // The share of the base rate that the warm-up starts at,
  bool warmup_rises = true;     // and whether it then rises in a line, or stays.

  double least_rate = 0;
  double gamma = 0.1;
  int64_t step_epochs = 30;
  std::vector<int64_t> milestones = {};  // Epochs, counted from the very start.
};

}  // namespace coppice::nn
