#pragma once

#include "apps/trainer/task.h"

// A command's first lines: all that decides its result, wherever that came from. Under FSDP both
// are collectives. `model` has its first weights.
namespace coppice::app {

void introduce_run(const Rank& rank, const Task& task, const nn::Module& model);
void introduce_evaluation(const Rank& rank, const Task& task, const nn::Module& model);

}  // namespace coppice::app
