#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "nn/module.h"
#include "nn/rank_sum.h"
#include "tensor/lazy_tensors.h"

// For code that works alike on whole parameters and on sharded ones.
namespace coppice::nn {

// The ranks that hold the other slices of these parameters: none, unless they are sharded.
std::shared_ptr<RankSum> ranks_sharing(const std::vector<Parameter>& parameters);

// The part of `whole`, a tensor of the parameter's shape, that lines up with its value().
Tensor held_part(const Parameter& parameter, const Tensor& whole);

// The inverse, for floating tensors: a collective, if the parameter is sharded.
Tensor whole_of(const Parameter& parameter, const Tensor& part);

// Which tensors of `state` are slices, and of which parameter. A slice is a vector that is named
// after a sharded parameter, as "fc.weight", "masks/fc.weight" and "adam/fc.weight.exp_avg" are.
std::map<std::string, Parameter> slices_in(const NamedTensors& state, const Module& model);

// The names and whole shapes of the model's state, with no get().
LazyTensors present_values(const Module& model);

// As Module::load_state_dict(), with one tensor in memory at a time. Where there is no get(), the
// model keeps its values.
void load_weights(const Module& model, const LazyTensors& stored, const std::string& source);

}  // namespace coppice::nn
