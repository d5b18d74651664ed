#pragma once

#include <vector>

#include "apps/options/settings.h"

namespace coppice::app {

// Fills in the optimiser's usual learning rate, and throws InputError for training options that do
// not go together. `flagged` are the command line's own settings.
void resolve_training(Options& options, const std::vector<Setting>& flagged);

}  // namespace coppice::app
