#pragma once

#include <optional>

#include "dist/launch/membership.h"

namespace coppice::dist {

// This process's place among the tasks that srun started. Nothing in a job script, in a command
// typed at an interactive shell, or in a step of one task.
std::optional<Membership> place_in_slurm_step();

}  // namespace coppice::dist
