#include "nn/flops.h"

#include <set>
#include <string_view>
#include <vector>

#include "autograd/modes.h"
#include "autograd/node.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

// The size of the axis of a product's result that comes from its second operand.
int64_t outputs_of(const Node& node) {
  const std::string_view op = node.name;
  if (op == "conv2d") return node.shape[1];
  return op == "linear" || op == "matmul" ? node.shape[node.shape.rank() - 1] : 0;
}

}  // namespace

std::map<std::string, int64_t> weight_uses(Runtime& runtime, Module& model,
                                           const Shape& sample_shape) {
  // Each parameter stands on the tape as one zero, broadcast to its shape.
  const auto no_ranks = std::make_shared<NoOtherRanks>();
  std::map<const Node*, Parameter> weights;
  for (const Parameter& parameter : model.parameters()) {
    const Variable zeros = Variable::leaf(Tensor::zeros(runtime, {}).expand(parameter.shape()));
    parameter.shard({}, [zeros] { return Variable(zeros); }, no_ranks);
    if (parameter.is_prunable()) weights.emplace(Node::of(zeros).get(), parameter);
  }
  model.initialize(runtime, 0);
  model.eval();
  const SavedTensorHook keep_nothing(runtime,
                                     [](const Tensor&) { return [] { return Tensor(); }; });
  const Variable output =
      model(Tensor::zeros(runtime, sample_shape, {.layout = Layout::kChannelsLast}));

  std::map<std::string, int64_t> uses;
  std::set<const Node*> seen;
  std::vector<const Node*> unvisited = {Node::of(output).get()};
  while (!unvisited.empty()) {
    const Node* node = unvisited.back();
    unvisited.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    for (const auto& input : node->inputs) unvisited.push_back(input.get());
    const int64_t outputs = outputs_of(*node);
    const auto weight = outputs > 0 ? weights.find(node->inputs[1].get()) : weights.end();
    if (weight != weights.end()) uses[weight->second.name()] += node->shape.count() / outputs;
  }
  return uses;
}

}  // namespace coppice::nn
