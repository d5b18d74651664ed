#pragma once

#include <map>
#include <string>
#include <vector>

#include "autograd/graph.h"
#include "nn/module.h"

namespace coppice::nn {

// Follows every channel through a traced graph, to find which must stay or go together.
//
// Each place on each axis of each parameter gets a label of its own, and each op passes labels on
// to its result. Where two meet, as in a residual sum, they are tied. A convolution or a linear
// layer ties its input's labels to its weight's, and they end there: without that channel, its
// sums only lack a term. Any other op that mixes the places of an axis pins their labels, and so
// does an op with no rule. So whatever is not pinned can go, and the result is that of zeroing it.
class ChannelTies {
 public:
  using Labels = std::vector<int>;
  using AxisLabels = std::vector<Labels>;
  // The label of a place that no parameter decides, such as an image's rows.
  static constexpr int kFixed = 0;

  struct Layer {
    std::string weight;
    Labels outputs;
  };
  struct Pin {
    Labels labels;
    std::string reason;  // "they reach layer_norm in encoder.ln"
  };

  explicit ChannelTies(const Shapes& state);

  // Returns the labels of each of its values. Several graphs may share the same state.
  std::vector<AxisLabels> follow(const Graph& graph);

  // The same for all labels that are tied.
  int root(int label);
  const std::map<std::string, AxisLabels>& state() const { return state_; }
  // Both are in the order of the graphs.
  const std::vector<Layer>& layers() const { return layers_; }
  const std::vector<Pin>& pins() const { return pins_; }

 private:
  class OpRule;

  std::vector<int> parents_ = {kFixed};
  std::map<std::string, AxisLabels> state_;
  std::vector<Layer> layers_;
  std::vector<Pin> pins_;
};

}  // namespace coppice::nn
