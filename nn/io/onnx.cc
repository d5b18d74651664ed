#include "nn/io/onnx.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "base/text.h"
#include "nn/io/onnx_builder.h"

namespace coppice::nn {
namespace {

using Source = Graph::Value::Source;

// All that may differ between the traces is their shapes.
void require_same_program(const Graph& a, const Graph& b) {
  constexpr const char* kBranches = "the forward pass runs other ops on other samples";
  for (size_t i = 0; i < std::max(a.ops.size(), b.ops.size()); ++i) {
    if (i >= std::min(a.ops.size(), b.ops.size())) {
      refuse_op((i < a.ops.size() ? a : b).ops[i], kBranches);
    }
    Graph::Op op = a.ops[i];
    if (op.name != b.ops[i].name || op.inputs != b.ops[i].inputs) refuse_op(op, kBranches);
    if (op.attributes.contains("shape")) op.attributes["shape"] = b.ops[i].attributes.at("shape");
    const auto is_same = [&](Graph::Id id) {
      return id == Graph::kNone || a.values[id].has_same_constant_as(b.values[id]);
    };
    if (op.attributes == b.ops[i].attributes && std::ranges::all_of(op.inputs, is_same)) continue;
    refuse_op(op,
              "one of its arguments changes with the batch, but was made by no op. Compute it with "
              "ops, and not with clone(), item() or size(0)");
  }
  if (a.values[a.outputs[0]].source != Source::kConstant) return;
  refuse_input(
      "ONNX: the model's output was made by no op. Compute it with ops, and not with clone().");
}

// Translates a graph, op by op.
class Exporter : OnnxBuilder {
 public:
  Exporter(Runtime& runtime, NamedTensors state, const Graph& graph, const Graph& larger)
      : OnnxBuilder(runtime, std::move(state), graph, larger) {
    uses_[graph.outputs[0]] = 1;
    for (auto op = graph.ops.rbegin(); op != graph.ops.rend(); ++op) {
      if (!uses_.contains(op->output)) continue;
      for (const Id id : op->computed_as == Graph::kNone ? op->inputs : Ints{op->computed_as}) {
        ++uses_[id];
      }
    }
    for (const Graph::Op& op : graph.ops) {
      if (uses_.contains(op.output) && can_fold(op)) folded_norms_[op.inputs[0]] = &op;
    }
  }

  std::string run(const OnnxOptions& options) {
    const Id in = graph_.inputs[0];
    const Id out = graph_.outputs[0];
    names_[in] = file_.add_input(options.input, value(in).dtype, declared_shape(in));
    for (const Graph::Op& op : graph_.ops) {
      if (!uses_.contains(op.output)) continue;
      op_ = &op;
      if (dtype() == DType::kBFloat16) refuse_op(op, "runtimes lack bf16. Leave the cast out");
      names_[op.output] = translate();
    }
    file_.add_output(file_.add_node(options.output, "Identity", {name_of(out)}), value(out).dtype,
                     declared_shape(out));
    return file_.bytes(options.metadata);
  }

 private:
  std::string translate() {
    using enum OpKind;
    switch (op_->kind) {
      case kAdd: return elementwise("Add");
      case kSubtract: return elementwise("Sub");
      case kMultiply: return elementwise("Mul");
      case kDivide: return elementwise("Div");
      case kMaximum: return elementwise("Max");
      case kMinimum: return elementwise("Min");
      case kPow: return elementwise("Pow");
      case kAbs: return elementwise("Abs");
      case kExp: return elementwise("Exp");
      case kLog: return elementwise("Log");
      case kSqrt: return elementwise("Sqrt");
      case kRelu: return elementwise("Relu");
      case kSigmoid: return elementwise("Sigmoid");
      case kTanh: return elementwise("Tanh");
      case kLeakyRelu: return elementwise("LeakyRelu", {{"alpha", real("negative_slope")}});
      case kSoftmax: return elementwise("Softmax", {{"axis", integer("axis")}});
      case kLogSoftmax: return elementwise("LogSoftmax", {{"axis", integer("axis")}});
      case kGelu: return gelu();
      case kRelu6: return node("Clip", {input(0), number(0), number(6)});
      case kSilu: return node("Mul", {input(0), elementwise("Sigmoid")});
      case kHardswish: return elementwise("HardSwish");
      case kHardsigmoid: return elementwise("HardSigmoid", {{"alpha", 1.0 / 6}, {"beta", 0.5}});
      case kArange: return range();
      case kCast: return input(0);
      case kEqual: return compare("Equal");
      case kNotEqual: return node("Not", {compare("Equal")});
      case kLess: return compare("Less");
      case kLessOrEqual: return compare("LessOrEqual");
      case kGreater: return compare("Greater");
      case kGreaterOrEqual: return compare("GreaterOrEqual");
      case kWhere: return node("Where", {input(0, DType::kBool), input(1), input(2)});
      case kClamp: return node("Min", {node("Max", {input(0), input(1)}), input(2)});

      case kSum:
        return node("ReduceSum", {input(0), ints(list("axes"))}, {{"keepdims", flag("keepdim")}});
      case kMean: return reduce("ReduceMean", input(0), flag("keepdim"));
      case kMax: return reduce("ReduceMax", input(0), flag("keepdim"));
      case kMin: return reduce("ReduceMin", input(0), flag("keepdim"));
      case kVariance: return variance();
      case kArgmax: return place_of("ArgMax");
      case kArgmin: return place_of("ArgMin");
      case kCumsum: return node("CumSum", {input(0), index(integer("axis"))});
      case kTopk:
        return node(
            "TopK",
            {input(0, std::max(value(op_->inputs[0]).dtype, DType::kInt64)), ints({integer("k")})},
            {{"axis", integer("axis")}, {"largest", flag("largest")}}, /*outputs=*/2);

      case kReshape:
      case kFlatten: return reshape();
      case kSqueeze: return node("Squeeze", {input(0), ints({integer("axis")})});
      case kUnsqueeze: return node("Unsqueeze", {input(0), ints({integer("axis")})});
      case kPermute: return permute(input(0), list("axes"));
      case kTranspose: return transpose();
      case kExpand: return node("Expand", {input(0), computed_shape()});
      case kCat:
      case kStack: return concatenate();
      case kPad: return pad();
      case kSlice:
        return node("Slice", {input(0), ints({integer("begin")}), ints({integer("end")}),
                              ints({integer("axis")}), ints({integer("step")})});
      case kSelect: return select(input(0), integer("axis"), integer("index"));
      case kIndexSelect:
        return node("Gather", {input(0), input(1, DType::kInt64)}, {{"axis", integer("axis")}});
      case kGather:
        return node("GatherElements", {input(0), input(1, DType::kInt64)},
                    {{"axis", integer("axis")}});
      case kScatter: return scatter();
      case kEmbedding: return node("Gather", {input(1), input(0, DType::kInt64)});

      case kMatmul: return elementwise("MatMul");
      case kLinear: return linear();
      case kConv2d: return convolution("Conv", {});
      case kConvTranspose2d:
        return convolution("ConvTranspose", {{"output_padding", list("output_padding")}});
      case kMaxPool2d: return pool("MaxPool", {});
      case kAvgPool2d: return pool("AveragePool", {{"count_include_pad", 1}});
      case kGlobalAvgPool2d: return node("Flatten", {elementwise("GlobalAveragePool")});
      case kInterpolate: return resize();
      case kBatchNorm: return batch_norm();
      case kLayerNorm: return elementwise("LayerNormalization", {{"epsilon", real("epsilon")}});
      case kGroupNorm: return group_norm();
      case kAttention:
        return attention(input(0), input(1), input(2), value(op_->inputs[0]).shape[3]);
      case kSelfAttention: return self_attention();

      case kRandn:
      case kDropout: refuse_op(*op_, "it is random. Call it only while is_training()");
      case kUnknown:
        if (op_->computed_as != Graph::kNone) return name_of(op_->computed_as);
        refuse_op(*op_, "it is none of Coppice's ops. Compute its result with those");
      case kCrossEntropy:
      case kMseLoss:
      case kL1Loss:
      case kBinaryCrossEntropy:
      case kBinaryCrossEntropyWithLogits:
      case kLabelRank: break;
    }
    refuse_op(*op_, "it is a loss or a metric. Leave it out of forward()");
  }

  // ---- Ops of several nodes ----

  std::string compare(const char* type) {
    const DType common =
        std::max({value(op_->inputs[0]).dtype, value(op_->inputs[1]).dtype, DType::kInt64});
    return node(type, {input(0, common), input(1, common)});
  }

  // Runtimes know this pattern, and fuse it.
  std::string gelu() {
    const std::string x = input(0);
    const std::string erf = node("Erf", {node("Div", {x, number(std::numbers::sqrt2)})});
    return node("Mul", {node("Mul", {x, node("Add", {erf, number(1)})}), number(0.5)});
  }

  std::string range() {
    if (is_floating(dtype()))
      return constant(arange(runtime_, real("start"), real("end"), real("step")));
    return constant(arange(runtime_, integer("start"), integer("end"), integer("step")));
  }

  std::string variance() {
    const Id x = op_->inputs[0];
    const int64_t count = value(x).shape.count() / value(op_->output).shape.count();
    const auto grows = [&](int64_t axis) { return growth(x, static_cast<int>(axis)) != 0; };
    if (integer("correction") != 0 && std::ranges::any_of(list("axes"), grows)) {
      refuse_op(*op_, "its divisor changes with the batch. Give a correction of 0");
    }
    const std::string deviation = node("Sub", {input(0), reduce("ReduceMean", input(0), 1)});
    const std::string biased =
        reduce("ReduceMean", node("Mul", {deviation, deviation}), flag("keepdim"));
    return node("Mul", {biased, number(static_cast<double>(count) /
                                       static_cast<double>(count - integer("correction")))});
  }

  std::string place_of(const char* type) {
    if (list("axes").size() != 1) refuse_op(*op_, "ONNX takes one axis. Flatten the others first");
    const DType own = std::max(value(op_->inputs[0]).dtype, DType::kFloat32);
    return node(type, {input(0, own)}, {{"axis", list("axes")[0]}, {"keepdims", flag("keepdim")}});
  }

  // A -1 serves runtimes better than a shape that is computed.
  std::string reshape() {
    Ints sizes;
    for (const int64_t size : declared_shape(op_->output)) {
      sizes.push_back(std::max<int64_t>(size, -1));
    }
    return node("Reshape",
                {input(0), std::ranges::count(sizes, -1) > 1 ? computed_shape() : ints(sizes)});
  }

  std::string transpose() {
    Ints axes(value(op_->output).shape.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::swap(axes[integer("first")], axes[integer("second")]);
    return permute(input(0), axes);
  }

  std::string concatenate() {
    Names parts;
    for (size_t i = 0; i < op_->inputs.size(); ++i) {
      parts.push_back(op_->kind == OpKind::kCat
                          ? input(i)
                          : node("Unsqueeze", {input(i), ints({integer("axis")})}));
    }
    return node("Concat", parts, {{"axis", integer("axis")}});
  }

  std::string pad() {
    const auto& mode = op_->attribute<std::string>("mode");
    if (mode == "circular") refuse_op(*op_, "opset 17 has no circular mode. Use slice() and cat()");
    const Ints pairs = list("padding");
    const size_t rank = value(op_->output).shape.rank();
    Ints amounts(2 * rank);  // All the starts, and then all the ends.
    for (size_t i = 0; i < pairs.size(); ++i) amounts[i % 2 * rank + rank - 1 - i / 2] = pairs[i];
    return node("Pad", {input(0), ints(amounts), number(real("value"))},
                {{"mode", mode == "replicate" ? "edge" : mode}});
  }

  std::string scatter() {
    const std::string indices = input(1, DType::kInt64);
    const std::string shape = node("Shape", {indices});
    const std::string source =
        value(op_->inputs[2]).source == Source::kNumber
            ? node("Expand", {input(2), shape})
            : node("Slice", {input(2), ints(Ints(value(op_->output).shape.rank())), shape});
    return node("ScatterElements", {input(0), indices, source}, {{"axis", integer("axis")}});
  }

  // An input that is left out has no name.
  std::string resize() {
    const bool is_nearest = op_->attribute<std::string>("mode") == "nearest";
    const bool aligns = op_->attribute<bool>("align_corners");
    const auto scale = static_cast<float>(real("scale_factor"));
    const Tensor scales = Tensor::from(runtime_, {4}, std::vector<float>{1, 1, scale, scale});
    return node("Resize",
                scale == 0 || aligns ? Names{input(0), "", "", computed_shape()}
                                     : Names{input(0), "", constant(scales)},
                {{"mode", is_nearest ? "nearest" : "linear"},
                 {"nearest_mode", "floor"},
                 {"coordinate_transformation_mode",
                  is_nearest ? "asymmetric" : (aligns ? "align_corners" : "half_pixel")}});
  }

  std::string pool(const char* type, OnnxFile::Attributes attributes) {
    attributes.insert(
        {{"kernel_shape", list("window")}, {"strides", list("stride")}, {"pads", pads()}});
    return elementwise(type, attributes);
  }

  // Each group is one channel of an instance norm.
  std::string group_norm() {
    const Shape& shape = value(op_->output).shape;
    const int64_t groups = shape[1] / integer("group_width");
    const auto all = [&](double x) {
      return constant(Tensor::full(runtime_, {groups}, x, {dtype()}));
    };
    const std::string normal =
        node("InstanceNormalization",
             {node("Reshape", {input(0), ints({0, groups, -1})}), all(1), all(0)},
             {{"epsilon", real("epsilon")}});
    Ints by_channel(shape.rank() - 1, 1);
    by_channel[0] = shape[1];
    const auto column = [&](size_t i) { return node("Reshape", {input(i), ints(by_channel)}); };
    const std::string whole = node("Reshape", {normal, node("Shape", {input(0)})});
    return node("Add", {node("Mul", {whole, column(1)}), column(2)});
  }

  // The op's last input is its mask.
  std::string attention(const std::string& query, const std::string& key, const std::string& values,
                        int64_t depth) {
    const std::string products = node("MatMul", {query, permute(key, {0, 1, 3, 2})});
    std::string scores = node("Mul", {products, number(1 / std::sqrt(depth))});
    const auto hidden = [&] { return number(-std::numeric_limits<double>::infinity()); };
    if (op_->attribute<bool>("is_causal")) {
      const std::string all = node("Expand", {hidden(), node("Shape", {scores}, {{"start", 2}})});
      scores = node("Add", {scores, node("Trilu", {all, index(1)})});
    }
    const size_t mask = op_->inputs.size() - 1;
    if (op_->inputs[mask] == Graph::kNone)
      return node("MatMul", {node("Softmax", {scores}, {{"axis", -1}}), values});
    scores = is_floating(value(op_->inputs[mask]).dtype)
                 ? node("Add", {scores, input(mask)})
                 : node("Where", {input(mask, DType::kBool), scores, hidden()});
    const std::string is_blind =
        node("Equal", {node("ReduceMax", {scores}, {{"axes", Ints{3}}}), hidden()});
    return node(
        "MatMul",
        {node("Where", {is_blind, number(0), node("Softmax", {scores}, {{"axis", -1}})}), values});
  }

  // In a Reshape, 0 keeps the input's size.
  std::string self_attention() {
    const int64_t width = value(op_->output).shape[2];
    const int64_t depth = width / integer("heads");
    const std::string parts = permute(
        node("Reshape", {input(0), ints({0, 0, 3, integer("heads"), depth})}), {2, 0, 3, 1, 4});
    const Names part = {select(parts, 0, 0), select(parts, 0, 1), select(parts, 0, 2)};
    const std::string heads = permute(attention(part[0], part[1], part[2], depth), {0, 2, 1, 3});
    return node("Reshape", {heads, ints({0, 0, width})});
  }

  // ---- Layers, and the norms that fold into them ----

  bool can_fold(const Graph::Op& norm) const {
    if (norm.kind != OpKind::kBatchNorm || norm.attribute<bool>("training")) return false;
    const Graph::Value& x = value(norm.inputs[0]);
    if (x.source != Source::kResult || uses_.at(norm.inputs[0]) > 1) return false;
    const Graph::Op& layer = graph_.ops[x.producer];
    const auto is_known = [&](Id id) { return is_stored(id); };
    return (layer.kind == OpKind::kConv2d ||
            (layer.kind == OpKind::kLinear && x.shape.rank() == 2)) &&
           std::all_of(layer.inputs.begin() + 1, layer.inputs.end(), is_known) &&
           std::all_of(norm.inputs.begin() + 1, norm.inputs.begin() + 5, is_known);
  }

  // The input, the weight and any bias of a convolution or a linear layer.
  Names layer_inputs() {
    const Ints& own = op_->inputs;
    Names inputs = {input(0)};
    if (!folded_norms_.contains(op_->output)) {
      inputs.push_back(input(1));
      if (own[2] != Graph::kNone) inputs.push_back(input(2));
      return inputs;
    }
    const Graph::Op& norm = *folded_norms_.at(op_->output);
    const auto exact = [&](Id id) { return Variable(stored(id).to(DType::kFloat64)); };
    const Variable scale =
        exact(norm.inputs[1]) / sqrt(exact(norm.inputs[4]) + norm.attribute<double>("epsilon"));
    const Variable shift =
        own[2] == Graph::kNone ? -exact(norm.inputs[3]) : exact(own[2]) - exact(norm.inputs[3]);
    const Variable weight =
        coppice::transpose(coppice::transpose(exact(own[1]), 0, -1) * scale, 0, -1);
    const Variable bias = shift * scale + exact(norm.inputs[2]);
    inputs.push_back(file_.add_tensor(op_->module + ".weight", weight.value().to(dtype())));
    inputs.push_back(file_.add_tensor(op_->module + ".bias", bias.value().to(dtype())));
    return inputs;
  }

  std::string linear() {
    const Names inputs = layer_inputs();
    if (value(op_->output).shape.rank() == 2) return node("Gemm", inputs, {{"transB", 1}});
    const std::string product = node("MatMul", {inputs[0], permute(inputs[1], {1, 0})});
    return inputs.size() > 2 ? node("Add", {product, inputs[2]}) : product;
  }

  std::string convolution(const char* type, OnnxFile::Attributes attributes) {
    const Shape& weight = value(op_->inputs[1]).shape;
    attributes.insert({{"kernel_shape", Ints{weight[2], weight[3]}},
                       {"strides", list("stride")},
                       {"pads", pads()},
                       {"dilations", list("dilation")},
                       {"group", integer("groups")}});
    return node(type, layer_inputs(), attributes);
  }

  std::string batch_norm() {
    if (op_->attribute<bool>("training")) {
      refuse_op(*op_, "it uses the batch's statistics in evaluation too. Give it running ones");
    }
    std::string x = input(0);
    if (!folded_norms_.contains(op_->inputs[0])) {
      x = node("BatchNormalization", {x, input(1), input(2), input(3), input(4)},
               {{"epsilon", real("epsilon")}});
    }
    if (op_->inputs[5] != Graph::kNone) x = node("Add", {x, input(5)});
    return op_->attribute<bool>("relu") ? node("Relu", {x}) : x;
  }

  std::map<Id, int> uses_;                       // Of the values that reach the output.
  std::map<Id, const Graph::Op*> folded_norms_;  // By their inputs.
};

}  // namespace

std::string to_onnx(Module& model, const Tensor& batch, const OnnxOptions& options) {
  if (batch.rank() == 0 || batch.size(0) < kFewer + kMore) {
    fail_fmt("to_onnx: needs a batch of {} samples or more, not {}", kFewer + kMore, batch.shape());
  }
  const NoGrad no_grad(batch.runtime());
  const Autocast no_autocast(batch.runtime(), DType::kFloat32);
  const bool was_training = model.is_training();
  model.eval();
  const Graph graph = trace_graph(model, batch.slice(0, 0, kFewer).clone());
  const Graph larger = trace_graph(model, batch.slice(0, kFewer, kFewer + kMore).clone());
  model.train(was_training);
  require_same_program(graph, larger);
  return Exporter(batch.runtime(), model.state_dict(), graph, larger).run(options);
}

}  // namespace coppice::nn
