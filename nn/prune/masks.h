#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nn/module.h"
#include "tensor/named_tensors.h"

// The masks of a whole model. If it is sharded, they are slices, and counting is a collective.
namespace coppice::nn {

// The convolution and linear weights, in order of declaration.
std::vector<Parameter> prunable_parameters(const Module& model);

// Gives each prunable parameter that has no mask one that keeps everything.
void attach_masks(const Module& model);

// The live masks, under their parameters' names.
NamedTensors masks_of(const Module& model);

// The inverse, from whole masks. Throws an InputError that starts with `source` if a mask fits no
// parameter.
void load_masks(const Module& model, const LazyTensors& masks, const std::string& source);

std::vector<int64_t> live_counts(const std::vector<Parameter>& weights);

// How many of the prunable weights are left.
struct Density {
  double sparsity() const {
    return total == 0 ? 0 : static_cast<double>(total - live) / static_cast<double>(total);
  }

  int64_t live = 0;
  int64_t total = 0;
  std::vector<std::string> emptied;  // Parameters that have lost every weight.
};

// Reads the counts back from the device.
Density density_of(const Module& model);

}  // namespace coppice::nn
