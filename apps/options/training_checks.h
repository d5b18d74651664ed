#pragma once

#include "apps/options/options.h"

namespace coppice::app {

// Fills in the optimiser's usual learning rate, and throws InputError for training options that do
// not go together.
void resolve_training(Options& options);

// For trained weights that get a new head. It changes only what nobody has chosen.
void default_to_fine_tuning(Options& options);

}  // namespace coppice::app
