#pragma once

#include <memory>

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/run/rank.h"
#include "apps/train/workload.h"

namespace coppice::app {

// The app's own task, or else image classification. It fills in the last of the options: those
// whose defaults follow from the data and from --weights.
std::unique_ptr<Workload> open_task(Options& options, const Extensions& extensions);

// A command's first lines: all that decides its result, wherever that came from. `model` has its
// first weights. Under FSDP it is a collective.
void introduce(const Rank& rank, const Workload& task, const nn::Module& model);

}  // namespace coppice::app
