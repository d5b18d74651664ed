#include "nn/flops.h"

#include <set>
#include <vector>

#include "autograd/modes.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

// Each output channel or feature has weights of its own. 0 if the op is not such a product.
int64_t output_channels(const Graph& graph, const Graph::Op& op) {
  if (op.kind != OpKind::kConv2d && op.kind != OpKind::kLinear && op.kind != OpKind::kMatmul) {
    return 0;
  }
  const Shape& weight = graph.values[op.inputs[1]].shape;
  return weight.rank() < 2 ? 0 : weight[op.kind == OpKind::kMatmul ? -1 : 0];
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
    const int64_t channels = output_channels(graph, *op);
    if (channels == 0) continue;
    const auto weight = parameters.find(origin_of(graph, op->inputs[1]).name);
    if (weight == parameters.end() || !weight->second.is_prunable()) continue;
    uses[weight->first] += graph.values[op->output].shape.count() / channels;
  }
  return uses;
}

}  // namespace coppice::nn
