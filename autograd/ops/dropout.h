#pragma once

#include <string_view>

#include "autograd/variable.h"

namespace coppice {

// Zeroes each element with the given probability, and scales the rest to keep the mean. Axis 0
// counts samples. A sample's draw depends on `layer` and on the runtime's RandomState, and so not
// on how the batch is split across ranks. It always drops: leave the call out to evaluate.
Variable dropout(const Variable& x, double probability, std::string_view layer = "");

}  // namespace coppice
