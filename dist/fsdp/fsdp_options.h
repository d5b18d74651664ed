#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "nn/blocks.h"

namespace coppice::dist {

// Chooses the modules that are units. nn/blocks.h has them by block, by type and by size.
using WrapPolicy = std::function<std::vector<nn::Module*>(const nn::Module& model)>;

struct FsdpOptions {
  // A parameter belongs to the innermost unit around it, and the model itself takes the rest.
  WrapPolicy units = nn::blocks_of;
  // For a model that is not initialised yet.
  uint64_t seed = 0;
  // Each is fp32 or bf16: what ops get as weights, and what gradients travel as. The slices, their
  // gradients and all sums stay fp32.
  DType parameter_precision = DType::kFloat32;
  DType reduction_precision = DType::kFloat32;
  // Gathers the next unit while this one runs.
  bool prefetch = true;
  // How many shards of each step a rank runs in backward_shards().
  int64_t accumulate = 1;
};

}  // namespace coppice::dist
