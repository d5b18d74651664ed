#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "dist/collectives/process_group.h"
#include "nn/module.h"
#include "nn/optim/optimizer.h"

namespace coppice::dist {

// ZeRO stage 1, as PyTorch's ZeroRedundancyOptimizer. Under DDP all ranks make the same update, and
// so keep the same moments. Here each parameter has one owner, which alone keeps its moments,
// updates it, and sends it to the others. The result has DDP's bits.
//
//   Zero1 zero(model, group);
//   nn::Adam optimizer(zero.own_parameters());
//   optimizer.zero_grad();
//   ddp.backward(loss);
//   zero.step(optimizer);
class Zero1 {
 public:
  // A rank for the name of each parameter that trains.
  using Owners = std::map<std::string, int>;

  // `model` is initialised. By default the largest parameter goes first, each to the rank that has
  // least so far. There must be one for each rank.
  Zero1(const nn::Module& model, ProcessGroup& group, Owners owners = {});

  const Owners& owners() const { return owners_; }
  const std::vector<nn::Parameter>& own_parameters() const { return own_parameters_; }

  // A collective, in place of optimizer.step(). It ends with zero_others_grad().
  void step(nn::Optimizer& optimizer) const;
  // Drops the gradients that this rank's optimiser does not know of.
  void zero_others_grad() const;

 private:
  int rank_;
  Owners owners_;
  std::vector<nn::Parameter> own_parameters_;
  std::vector<std::unique_ptr<nn::Optimizer>> shares_;  // Of each rank.
};

// The tensors that any rank has, as one state dict: that of DDP's optimiser, say. This call and
// each get() are collectives. A name that all ranks have stands for each rank's own tensor.
LazyTensors union_over_ranks(const LazyTensors& own, ProcessGroup& group);

}  // namespace coppice::dist
