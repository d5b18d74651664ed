#pragma once

#include <map>
#include <string>

#include "tensor/tensor.h"

namespace coppice {

// A state dict, a batch or the content of a file: sorted by name, and so the same on every rank.
using NamedTensors = std::map<std::string, Tensor>;

}  // namespace coppice
