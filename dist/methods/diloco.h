#pragma once

#include <vector>

#include "dist/collectives/process_group.h"
#include "nn/module.h"

namespace coppice::dist {

// The defaults are the paper's. A rate of 1 and no momentum average the weights: plain local SGD.
struct DiLoCoOptions {
  double learning_rate = 0.7;
  double momentum = 0.9;
};

// The outer optimiser of DiLoCo (Douillard et al., 2023). For a round of steps, each rank trains
// alone. How far the ranks have moved on average is then the gradient for one step of Nesterov SGD,
// from where the round began:
//
//   ddp.set_traffic(Traffic::kNone);
//   for (each round) {
//     outer.begin_round();
//     for (each step) { optimizer.zero_grad(); ddp.backward(loss); optimizer.step(); }
//     outer.end_round();
//     ddp.sync_buffers();
//   }
//
// Only between rounds do the ranks have the same weights, so evaluate and prune there.
class DiLoCo {
 public:
  // `model` is initialised, and the same on all ranks.
  DiLoCo(const nn::Module& model, ProcessGroup& group, const DiLoCoOptions& options = {});

  void begin_round() const;
  // A collective, which sends only the live weights. It reads the masks, so it cannot be captured.
  void end_round() const;
  // The live "NAME.start" and "NAME.momentum", which are the same on all ranks.
  NamedTensors state() const;

 private:
  struct Layer {
    nn::Parameter parameter;
    Tensor start;
    Tensor momentum;
  };

  ProcessGroup::Link group_;
  DiLoCoOptions options_;
  std::vector<Layer> layers_;
};

}  // namespace coppice::dist
