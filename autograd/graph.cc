#include "autograd/graph.h"

#include <array>
#include <ostream>

#include "base/text.h"

namespace coppice {
namespace {

using Source = Graph::Value::Source;

// clang-format off
constexpr std::array kOpNames = {
    "unknown", "add", "subtract", "multiply", "divide", "maximum", "minimum", "pow", "equal",
    "not_equal", "less", "less_or_equal", "greater", "greater_or_equal", "where", "clamp", "abs",
    "exp", "log", "sqrt", "cast", "relu", "leaky_relu", "gelu", "relu6", "silu", "hardswish",
    "hardsigmoid", "sigmoid", "tanh", "softmax", "log_softmax", "dropout", "arange", "randn", "sum",
    "mean", "variance", "max", "min", "argmax", "argmin", "cumsum", "topk", "reshape", "flatten",
    "permute", "transpose", "squeeze", "unsqueeze", "expand", "cat", "stack", "pad", "slice",
    "select", "index_select", "gather", "scatter", "embedding", "matmul", "linear", "conv2d",
    "conv_transpose2d", "max_pool2d", "avg_pool2d", "global_avg_pool2d", "interpolate",
    "batch_norm", "layer_norm", "group_norm", "attention", "self_attention", "cross_entropy",
    "mse_loss", "l1_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    "label_rank"};
// clang-format on
static_assert(kOpNames.size() == static_cast<size_t>(OpKind::kLabelRank) + 1);

std::string name_of(const Graph& graph, Graph::Id id) {
  if (id == Graph::kNone) return "none";
  const Graph::Value& value = graph.values.at(id);
  if (value.source == Source::kNumber) return fmt::format("{}", value.number);
  return value.name.empty() ? fmt::format("%{}", id) : value.name;
}

std::vector<std::string> names_of(const Graph& graph, const std::vector<Graph::Id>& ids) {
  std::vector<std::string> names;
  names.reserve(ids.size());
  for (const Graph::Id id : ids) names.push_back(name_of(graph, id));
  return names;
}

// Stored runs know their step by a digest of this text, so an option that is added to an op must
// not show at its default.
bool goes_without_saying(const std::string& key, const Graph::Attribute& value) {
  return (key == "is_causal" && value == Graph::Attribute(false)) ||
         (key == "ignore_index" && value == Graph::Attribute(int64_t{-100}));
}

std::string call_of(const Graph& graph, const Graph::Op& op) {
  std::vector<Graph::Id> inputs = op.inputs;
  while (!inputs.empty() && inputs.back() == Graph::kNone) inputs.pop_back();
  std::vector<std::string> arguments = names_of(graph, inputs);
  for (const auto& [key, attribute] : op.attributes) {
    if (goes_without_saying(key, attribute)) continue;
    arguments.push_back(
        key + '=' +
        std::visit([](const auto& value) { return fmt::format("{}", value); }, attribute));
  }
  return fmt::format("{}{}({}){}", op.kind == OpKind::kUnknown ? "unknown::" : "", op.name,
                     join(arguments, ", "), op.module.empty() ? "" : "  # " + op.module);
}

}  // namespace

bool Graph::Value::has_same_constant_as(const Value& other) const {
  if (source != other.source) return false;
  if (source != Source::kConstant) return number == other.number;
  return shape == other.shape &&
         allclose(constant, other.constant, {.rtol = 0, .atol = 0, .equal_nan = true});
}

const char* to_string(OpKind kind) { return kOpNames.at(static_cast<size_t>(kind)); }

// Results come in the order in which their ops ran.
std::string to_string(const Graph& graph) {
  std::string text;
  for (Graph::Id id = 0; id < std::ssize(graph.values); ++id) {
    const Graph::Value& value = graph.values[id];
    if (!value.name.empty() || value.source == Source::kNumber) continue;
    const std::string given = value.source == Source::kInput ? "input" : "constant";
    text += fmt::format(
        "%{}: {} {} = {}\n", id, value.dtype, value.shape,
        value.source == Source::kResult ? call_of(graph, graph.ops.at(value.producer)) : given);
  }
  return fmt::format("{}return {}\n", text, join(names_of(graph, graph.outputs), ", "));
}

std::ostream& operator<<(std::ostream& out, const Graph& graph) { return out << to_string(graph); }

}  // namespace coppice
