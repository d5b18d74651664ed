#pragma once

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/train/workload.h"

namespace coppice::app {

// Throws the InputError that a rank would, for a criterion, a layer or a run that is not there, or
// for an amount that leaves no model.
void check_pruning(const Options& options, const Workload& task, const Extensions& extensions);

}  // namespace coppice::app
