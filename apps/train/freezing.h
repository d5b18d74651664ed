#pragma once

#include <string>
#include <vector>

#include "apps/cli/options.h"
#include "apps/train/workload.h"
#include "nn/module.h"

// What --freeze names. A batch norm counts as frozen if its scale is.
namespace coppice::app {

bool is_frozen(const TrainingOptions& options, const std::string& parameter_name);
// The model may be only declared. A shared parameter is frozen by any of its names.
std::vector<nn::Parameter> frozen_parameters(const TrainingOptions& options,
                                             const nn::Module& model);
// The live tensors of those parameters, and the statistics of the frozen norms.
NamedTensors frozen_state(const TrainingOptions& options, const nn::Module& model);

// Puts the frozen batch norms in evaluation mode, which lasts until model.train().
void hold_frozen_norms(const TrainingOptions& options, nn::Module& model);

// Throws InputError for a pattern that matches nothing, if nothing is left to train, or if a layer
// that --weights lack would stay random.
void check_freezing(const Options& options, const Workload& task);

}  // namespace coppice::app
