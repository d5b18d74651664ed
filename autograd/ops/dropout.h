#pragma once

#include <string_view>

#include "autograd/variable.h"

namespace coppice {

// Zeroes each element with the given probability, and scales the rest to keep the mean. It always
// drops: leave the call out to evaluate. The numbers follow the seed of the model that is being
// called, or outside any, of the first model that was initialised and still lives. They are new at
// each call and each replay, and differ between the shards of a data-parallel step.
Variable dropout(const Variable& x, double probability, std::string_view layer = "");

}  // namespace coppice
