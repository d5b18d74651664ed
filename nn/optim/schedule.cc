#include "nn/optim/schedule.h"

#include <cmath>
#include <numbers>

#include "base/error.h"

namespace coppice::nn {

double cosine_schedule(double base_rate, int64_t step, int64_t total_steps) {
  if (step < 0 || total_steps < 1) {
    fail("cosine_schedule: there is no step ", step, " of ", total_steps);
  }
  if (step >= total_steps) return 0;
  const double progress = static_cast<double>(step) / static_cast<double>(total_steps);
  return base_rate * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace coppice::nn
