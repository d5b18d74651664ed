#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "autograd/graph.h"
#include "nn/module.h"
#include "nn/prune/channels.h"

namespace coppice::nn {

// The axes that must lose a channel together: those of the layers that make it, of its norms, and
// of the layers that read it. A "channel" is whatever goes as one, such as an attention head.
struct ChannelGroup {
  struct Member {
    std::string tensor;
    int axis;
    bool is_scored;  // A parameter, and no bias.
    // Channel c lies at places[c * repeats], and at the next repeats - 1.
    int64_t repeats;
    std::vector<int64_t> places;
  };

  int64_t size = 0;
  int64_t width = 0;                // How many of a layer's outputs one channel stands for.
  std::vector<std::string> layers;  // The weights that make the channels.
  std::vector<Member> members;
};

// What can be cut from a dense model.
struct ChannelGroups {
  struct Whole {
    std::string reason;  // "they are the model's outputs"
    std::vector<std::string> layers;
  };

  // The share of the dense model's FLOPs that a model with these channels needs.
  double remaining_flops(const KeptChannels& kept) const;
  // Takes one channel of a group out of `kept`.
  void remove(const ChannelGroup& group, int64_t channel, KeptChannels& kept) const;

  std::vector<ChannelGroup> groups;  // In the order of the forward pass.
  std::vector<Whole> whole;          // The layers whose outputs cannot be cut safely.
  Shapes shapes;
  std::map<std::string, int64_t> uses;              // Of each weight: see weight_uses().
  std::multimap<std::string, std::string> aliases;  // The further names of a shared parameter.
};

// Finds them in the graphs that `trace` gives for training and for evaluation. It needs no memory
// for weights. `declare` gives the dense model, not yet initialised.
//
// A size that forward() has built in looks like any other in a graph. So narrower models are traced
// too, and a group is left whole unless they run as foreseen.
ChannelGroups find_channel_groups(Runtime& runtime,
                                  const std::function<std::unique_ptr<Module>()>& declare,
                                  const std::function<Graph(Module&)>& trace);
// For a model that takes one tensor. `sample_shape` is that of a batch of one.
ChannelGroups find_channel_groups(Runtime& runtime,
                                  const std::function<std::unique_ptr<Module>()>& declare,
                                  const Shape& sample_shape);

}  // namespace coppice::nn
