#pragma once

#include <vector>

#include "apps/report/run_record.h"

namespace coppice::app {

inline constexpr const char* kHowCostIsCounted =
    "A level's cost is all the training that it needed, in dense epochs of FLOPs. An epoch of a "
    "pruned model costs its share of the dense FLOPs, and a rewound level only the steps that it "
    "trains. A level that is pruned from trained weights includes the levels before it; one that "
    "is pruned at the start or gradually does not. Gradual pruning follows its schedule, on the "
    "assumption that FLOPs fall in proportion to the weights removed. RigL's dense weight "
    "gradients count, and so do a teacher's forward passes, at a third of a dense step, and its "
    "training if it is level 0. Not counted: the training behind --weights or --teacher FILE, "
    "scoring, calibration and evaluation. There is no figure for controls, which follow another "
    "run, or for a level that needs a branch's parent if that is gone.";

// For each finished level, in dense training samples, or NaN. `copied` are those of the levels that
// a branch took over.
std::vector<double> training_costs(const RunRecord& run, std::vector<double> copied);

}  // namespace coppice::app
