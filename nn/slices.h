#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "nn/module.h"
#include "tensor/named_tensors.h"
#include "tensor/tensor.h"

// For code that works alike on whole parameters and on those that FSDP has sharded.
namespace coppice::nn {

// All that pruning and clipping need to know of other ranks, when each holds only a slice of the
// weights. `dist` implements it. Every rank must make the same calls in the same order.
class RankSum {
 public:
  virtual ~RankSum() = default;
  // Replaces each value by its sum over the ranks.
  virtual void sum(std::vector<int64_t>& values) = 0;
  // The same on the device, where the host does not wait for it and a step may capture it.
  virtual void sum(const Tensor& values) = 0;
  // Slices are ordered by rank.
  virtual int rank() const = 0;
  virtual int size() const = 0;
};

// For a rank that holds every weight.
class NoOtherRanks final : public RankSum {
 public:
  void sum(std::vector<int64_t>&) override {}
  void sum(const Tensor&) override {}
  int rank() const override { return 0; }
  int size() const override { return 1; }
};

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

}  // namespace coppice::nn
