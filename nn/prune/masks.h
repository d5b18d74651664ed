#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nn/module.h"
#include "tensor/lazy_tensors.h"

// Pruning of a whole model. Its prunable parameters are the convolution and linear weights.
// Of a sharded model, masks are slices, and density_of() and prune_by_magnitude() are collectives.
namespace coppice::nn {

// Gives each prunable parameter that has no mask one that keeps everything.
void attach_masks(const Module& model);

// The live masks, under their parameters' names.
NamedTensors masks_of(const Module& model);

// The inverse, from whole masks. Throws an InputError that starts with `source` if a mask fits no
// parameter.
void load_masks(const Module& model, const LazyTensors& masks, const std::string& source);

struct Density {
  double sparsity() const {
    return total == 0 ? 0 : static_cast<double>(total - live) / static_cast<double>(total);
  }

  int64_t live = 0;
  int64_t total = 0;
  std::vector<std::string> emptied;  // Parameters that have lost every weight.
};

Density density_of(const Module& model);

// Removes the fraction `rate` of the live weights, rounded to the nearest count: those of smallest
// magnitude in the whole model. Ranks that hold equal weights choose equal masks.
void prune_by_magnitude(const Module& model, double rate);

}  // namespace coppice::nn
