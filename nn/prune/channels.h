#pragma once

#include <map>
#include <string>
#include <vector>

#include "nn/module.h"
#include "tensor/named_tensors.h"

// A model that has lost whole channels. Its tensors are smaller, so it is faster on any device.
namespace coppice::nn {

// Which of the dense model's channels are left. Each tensor that has lost some has a list for each
// of its axes, with a flag for each dense place. A whole axis has no flags, and the dense model has
// no entries.
using KeptChannels = std::map<std::string, std::vector<std::vector<bool>>>;

// Throws an InputError that starts with `source` if `kept` is not of a model with these shapes.
Shapes shapes_with(Shapes dense, const KeptChannels& kept,
                   const std::string& source = "the kept channels");

// Turns tensors that have the channels `from` into those that have `to`. A channel that `from`
// lacks is filled with zeros. A tensor goes by its name, or by that of the parameter that it
// belongs to, as "masks/fc.weight" and "optimizer/fc.weight.exp_avg" do.
LazyTensors with_channels(LazyTensors state, const KeptChannels& from, const KeptChannels& to);

}  // namespace coppice::nn
