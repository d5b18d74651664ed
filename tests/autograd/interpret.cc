#include "tests/autograd/interpret.h"

#include "autograd/ops/ops.h"

namespace coppice::test {
namespace {

Variable run(Runtime& runtime, const Graph& graph, const Graph::Op& op,
             const std::vector<Variable>& values) {
  std::vector<Variable> x;
  for (const Graph::Id id : op.inputs) x.push_back(id == Graph::kNone ? Variable() : values[id]);
  const auto input = [&](size_t i) { return graph.values[op.inputs[i]]; };
  const auto operand = [&](size_t i) -> Operand {
    if (input(i).source != Graph::Value::Source::kNumber) return x[i];
    if (input(i).dtype == DType::kInt64) return static_cast<int64_t>(input(i).number);
    return input(i).number;
  };
  const auto integer = [&](const char* key) { return op.attribute<int64_t>(key); };
  const auto real = [&](const char* key) { return op.attribute<double>(key); };
  const auto flag = [&](const char* key) { return op.attribute<bool>(key); };
  const auto list = [&](const char* key) { return op.attribute<Shape>(key); };
  const auto size = [&](const char* key) { return Size2d(list(key)[0], list(key)[1]); };
  const auto axis = [&](const char* key = "axis") {
    if (integer(key) < 0) fail(op.name, ": an axis counts from the end");
    return static_cast<int>(integer(key));
  };
  const auto axes = [&] {
    Axes all;
    all.listed = list("axes");
    return all;
  };
  const auto reduction = [&] {
    const std::map<std::string, Reduction> named = {
        {"mean", Reduction::kMean}, {"sum", Reduction::kSum}, {"none", Reduction::kNone}};
    return named.at(op.attribute<std::string>("reduction"));
  };
  const auto mode = [&] { return op.attribute<std::string>("mode"); };
  const std::map<std::string, PadMode> pad_modes = {{"constant", PadMode::kConstant},
                                                    {"reflect", PadMode::kReflect},
                                                    {"replicate", PadMode::kReplicate},
                                                    {"circular", PadMode::kCircular}};
  const Graph::Value& output = graph.values[op.output];
  using enum OpKind;
  switch (op.kind) {
    case kUnknown: break;
    case kAdd: return operand(0) + operand(1);
    case kSubtract: return operand(0) - operand(1);
    case kMultiply: return operand(0) * operand(1);
    case kDivide: return operand(0) / operand(1);
    case kMaximum: return maximum(operand(0), operand(1));
    case kMinimum: return minimum(operand(0), operand(1));
    case kPow:
      return input(1).dtype == DType::kInt64 ? pow(x[0], operand(1).integer)
                                             : pow(x[0], input(1).number);
    case kEqual: return equal(operand(0), operand(1));
    case kNotEqual: return not_equal(operand(0), operand(1));
    case kLess: return operand(0) < operand(1);
    case kLessOrEqual: return operand(0) <= operand(1);
    case kGreater: return operand(0) > operand(1);
    case kGreaterOrEqual: return operand(0) >= operand(1);
    case kWhere: return where(x[0], operand(1), operand(2));
    case kClamp: return clamp(x[0], operand(1), operand(2));
    case kAbs: return abs(x[0]);
    case kExp: return exp(x[0]);
    case kLog: return log(x[0]);
    case kSqrt: return sqrt(x[0]);
    case kCast: return cast(x[0], output.dtype);
    case kRelu: return relu(x[0]);
    case kLeakyRelu: return leaky_relu(x[0], real("negative_slope"));
    case kGelu: return gelu(x[0]);
    case kRelu6: return relu6(x[0]);
    case kSilu: return silu(x[0]);
    case kHardswish: return hardswish(x[0]);
    case kHardsigmoid: return hardsigmoid(x[0]);
    case kSigmoid: return sigmoid(x[0]);
    case kTanh: return tanh(x[0]);
    case kSoftmax: return softmax(x[0], axis());
    case kLogSoftmax: return log_softmax(x[0], axis());
    case kDropout: return dropout(x[0], real("probability"));
    case kArange:
      if (is_floating(output.dtype))
        return arange(runtime, real("start"), real("end"), real("step"));
      return arange(runtime, integer("start"), integer("end"), integer("step"));
    case kRandn: return randn(runtime, list("shape"));
    case kSum: return sum(x[0], axes(), flag("keepdim"));
    case kMean: return mean(x[0], axes(), flag("keepdim"));
    case kVariance: return variance(x[0], axes(), flag("keepdim"), integer("correction"));
    case kMax: return max(x[0], axes(), flag("keepdim"));
    case kMin: return min(x[0], axes(), flag("keepdim"));
    case kArgmax: return argmax(x[0], axes(), flag("keepdim"));
    case kArgmin: return argmin(x[0], axes(), flag("keepdim"));
    case kCumsum: return cumsum(x[0], axis());
    case kTopk: return topk(x[0], integer("k"), axis(), flag("largest")).indices;
    case kReshape: return reshape(x[0], list("shape"));
    case kFlatten: return flatten(x[0], axis("first"), axis("last"));
    case kPermute: return permute(x[0], list("axes"));
    case kTranspose: return transpose(x[0], axis("first"), axis("second"));
    case kSqueeze: return squeeze(x[0], axis());
    case kUnsqueeze: return unsqueeze(x[0], axis());
    case kExpand: return expand(x[0], list("shape"));
    case kCat: return cat(x, axis());
    case kStack: return stack(x, axis());
    case kPad: return pad(x[0], list("padding"), pad_modes.at(mode()), real("value"));
    case kSlice: return slice(x[0], axis(), integer("begin"), integer("end"), integer("step"));
    case kSelect: return select(x[0], axis(), integer("index"));
    case kIndexSelect: return index_select(x[0], axis(), x[1]);
    case kGather: return gather(x[0], axis(), x[1]);
    case kScatter: return scatter(x[0], axis(), x[1], operand(2));
    case kEmbedding: return embedding(x[0], x[1]);
    case kMatmul: return matmul(x[0], x[1]);
    case kLinear: return linear(x[0], x[1], x[2]);
    case kConv2d:
      return conv2d(x[0], x[1], x[2],
                    {size("stride"), size("padding"), size("dilation"), integer("groups")});
    case kConvTranspose2d:
      return conv_transpose2d(x[0], x[1], x[2],
                              {size("stride"), size("padding"), size("output_padding"),
                               size("dilation"), integer("groups")});
    case kMaxPool2d: return max_pool2d(x[0], size("window"), {size("stride"), size("padding")});
    case kAvgPool2d: return avg_pool2d(x[0], size("window"), {size("stride"), size("padding")});
    case kGlobalAvgPool2d: return global_avg_pool2d(x[0]);
    case kInterpolate: {
      InterpolateOptions options{.align_corners = flag("align_corners")};
      if (mode() == "bilinear") options.mode = InterpolateMode::kBilinear;
      if (real("scale_factor") != 0) options.scale_factor = real("scale_factor");
      if (!options.scale_factor) options.size = {output.shape[2], output.shape[3]};
      return interpolate(x[0], options);
    }
    case kBatchNorm:
      return batch_norm(
          x[0], x[1], x[2], x[3].value(), x[4].value(),
          {flag("training"), real("momentum"), real("epsilon"), {x[5], flag("relu")}});
    case kLayerNorm: return layer_norm(x[0], x[1], x[2], real("epsilon"));
    case kGroupNorm:
      return group_norm(x[0], x[0].size(1) / integer("group_width"), x[1], x[2], real("epsilon"));
    case kAttention: return attention(x[0], x[1], x[2], {x[3], flag("is_causal")});
    case kSelfAttention: return self_attention(x[0], integer("heads"), {x[1], flag("is_causal")});
    case kCrossEntropy:
      return cross_entropy(x[0], x[1],
                           {x[2], integer("ignore_index"), reduction(), real("label_smoothing")});
    case kMseLoss: return mse_loss(x[0], x[1], reduction());
    case kL1Loss: return l1_loss(x[0], x[1], reduction());
    case kBinaryCrossEntropy: return binary_cross_entropy(x[0], x[1], reduction());
    case kBinaryCrossEntropyWithLogits:
      return binary_cross_entropy_with_logits(x[0], x[1], reduction(), x[2]);
    case kLabelRank: return label_rank(x[0], x[1]);
  }
  fail("interpret: cannot run ", op.name);
}

}  // namespace

Variable interpret(const Graph& graph, const std::vector<Variable>& inputs) {
  std::vector<Variable> values;
  for (const Graph::Value& value : graph.values) values.emplace_back(value.constant);
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = inputs[i];
  for (const Graph::Op& op : graph.ops)
    values[op.output] = run(inputs[0].runtime(), graph, op, values);
  return values[graph.outputs[0]];
}

}  // namespace coppice::test
