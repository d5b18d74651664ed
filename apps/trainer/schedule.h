#pragma once

#include <optional>

#include "apps/options/options.h"
#include "nn/optim/schedule.h"

// What the options ask for at each step of a level.
namespace coppice::app {

nn::Schedule make_schedule(const Options& options, int64_t steps_per_epoch);

// The decay with which the moving average is updated after `step`, if it is updated then.
std::optional<double> average_decay_at(const Options& options, int64_t step,
                                       int64_t steps_per_epoch);

}  // namespace coppice::app
