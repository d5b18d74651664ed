#pragma once

#include <string>
#include <vector>

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/train/workload.h"

namespace coppice::app {

// For --weights with no card or config that names their model: chooses the one in their trainer's
// settings, or the ImageNet model whose tensors they have. Throws InputError if those settings are
// for a model that we lack.
void recognize_model(Options& options, const Extensions& extensions);

// A line for that, and for each thing that is done to --weights and --masks.
std::vector<std::string> notes_on_weights(const Options& options, const Workload& task);

}  // namespace coppice::app
