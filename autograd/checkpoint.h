#pragma once

#include <functional>
#include <vector>

#include "autograd/variable.h"

namespace coppice {

// A part of the forward pass that can be run again.
using Checkpointed = std::function<Variable(const std::vector<Variable>&)>;

// Returns function(inputs), but keeps only the inputs for backward, which runs the function again
// for the rest. That run has the same precision and random numbers, and updates no norm statistics.
// The tape is the one that the function alone would leave, so no bit of any gradient changes.
//
// The function, and what it refers to, must last until backward, and it must run the same ops.
Variable checkpoint(Checkpointed function, const std::vector<Variable>& inputs);

// True during that second run. An op or a layer that changes some state must then leave it alone.
bool is_recomputing(Runtime& runtime);

}  // namespace coppice
