#include "nn/flops.h"

#include <set>
#include <vector>

#include "autograd/modes.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

// How often the op multiplies by each element of its second input. 0 if it is no such product.
int64_t uses_of_weight(const Graph& graph, const Graph::Op& op) {
  using enum OpKind;
  if (!std::set{kConv2d, kConvTranspose2d, kLinear, kMatmul}.contains(op.kind)) return 0;
  const Shape& weight = graph.values[op.inputs[1]].shape;
  if (weight.rank() < 2 || weight.count() == 0) return 0;
  // Each channel or feature on this side has weights of its own.
  const Graph::Id side = op.kind == kConvTranspose2d ? op.inputs[0] : op.output;
  return graph.values[side].shape.count() / weight[op.kind == kMatmul ? -1 : 0];
}

// Looks past reshapes that change nothing.
const Graph::Value& origin_of(const Graph& graph, Graph::Id id) {
  const Graph::Value& value = graph.values[id];
  if (value.producer == Graph::kNone) return value;
  const Graph::Op& op = graph.ops[value.producer];
  const bool is_same = (op.kind == OpKind::kReshape || op.kind == OpKind::kFlatten) &&
                       graph.values[op.inputs[0]].shape == value.shape;
  return is_same ? origin_of(graph, op.inputs[0]) : value;
}

}  // namespace

void initialize_without_weights(Runtime& runtime, Module& model) {
  // An empty slice takes no memory.
  const auto no_ranks = std::make_shared<NoOtherRanks>();
  for (const Parameter& parameter : model.parameters()) {
    const Tensor zeros = Tensor::zeros(runtime, {}).expand(parameter.shape());
    parameter.shard({}, [zeros] { return Variable(zeros); }, no_ranks);
  }
  model.initialize(runtime, 0);
}

std::map<std::string, int64_t> weight_uses(Runtime& runtime, Module& model,
                                           const Shape& sample_shape) {
  initialize_without_weights(runtime, model);
  model.eval();
  const NoGrad no_grad(runtime);
  return weight_uses(
      trace_graph(model, Tensor::zeros(runtime, sample_shape, {.layout = Layout::kChannelsLast})),
      model);
}

std::map<std::string, int64_t> weight_uses(const Graph& graph, const Module& model) {
  // From the output back, so that work which does not reach it is left out.
  const std::map<std::string, Parameter> parameters = model.named_parameters();
  std::set<Graph::Id> needed(graph.outputs.begin(), graph.outputs.end());
  std::map<std::string, int64_t> uses;
  for (auto op = graph.ops.rbegin(); op != graph.ops.rend(); ++op) {
    if (!needed.contains(op->output)) continue;
    needed.insert(op->inputs.begin(), op->inputs.end());
    const int64_t count = uses_of_weight(graph, *op);
    if (count == 0) continue;
    const auto weight = parameters.find(origin_of(graph, op->inputs[1]).name);
    if (weight == parameters.end() || !weight->second.is_prunable()) continue;
    uses[weight->first] += count;
  }
  return uses;
}

}  // namespace coppice::nn
