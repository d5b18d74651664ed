#pragma once

#include "dist/collectives/process_group.h"

// Checks that every rank of a group calls, on any device and transport. Each throws if it fails.

namespace coppice::test {

// Of an even number of ranks, laid out as a grid of two columns.
void check_split(dist::ProcessGroup& world);
// Max, min, all-to-all and a started all-gather.
void check_more_collectives(dist::ProcessGroup& group);
// One-forward-one-backward, with each rank a stage.
void check_pipeline(dist::ProcessGroup& group, int64_t width);

}  // namespace coppice::test
