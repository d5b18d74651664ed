#pragma once

#include <string>
#include <vector>

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/train/workload.h"

namespace coppice::app {

// For --weights that do not say their model: chooses the ImageNet model whose tensors they have.
// It changes nothing if the present model fits as well, or if no one model stands out.
void recognize_model(Options& options, const Extensions& extensions);

// A line for that, and for each thing that is done to --weights and --masks.
std::vector<std::string> notes_on_weights(const Options& options, const Workload& task);

}  // namespace coppice::app
