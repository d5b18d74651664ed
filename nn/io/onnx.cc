#include "nn/io/onnx.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "base/text.h"
#include "nn/io/onnx_file.h"

namespace coppice::nn {
namespace {

using Id = Graph::Id;
using Ints = OnnxFile::Ints;
using Names = std::vector<std::string>;
using Source = Graph::Value::Source;

// The batches of the two traces. At 1, a batch could pass for an axis that is broadcast.
constexpr int64_t kFewer = 2;
constexpr int64_t kMore = 3;

[[noreturn]] void refuse_op(const Graph::Op& op, std::string_view why) {
  refuse_fmt("ONNX: cannot export {}{}: {}.", op.name, op.module.empty() ? "" : " in " + op.module,
             why);
}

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
    const auto is_same = [&](Id id) {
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
class Exporter {
 public:
  Exporter(Runtime& runtime, NamedTensors state, const Graph& graph, const Graph& larger)
      : runtime_(runtime), state_(std::move(state)), graph_(graph), larger_(larger) {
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
        return node("ReduceSum", {input(0), ints(list("axes"))}, {{"keepdims", keepdim()}});
      case kMean: return reduce("ReduceMean", input(0), keepdim());
      case kMax: return reduce("ReduceMax", input(0), keepdim());
      case kMin: return reduce("ReduceMin", input(0), keepdim());
      case kVariance: return variance();
      case kArgmax: return place_of("ArgMax");
      case kArgmin: return place_of("ArgMin");

      case kReshape:
      case kFlatten: return reshape();
      case kSqueeze: return node("Squeeze", {input(0), ints({integer("axis")})});
      case kUnsqueeze: return node("Unsqueeze", {input(0), ints({integer("axis")})});
      case kPermute: return permute(input(0), list("axes"));
      case kTranspose: return transpose();
      case kExpand: return node("Expand", {input(0), computed_shape()});
      case kCat:
      case kStack: return concatenate();
      case kSlice:
        return node("Slice", {input(0), ints({integer("begin")}), ints({integer("end")}),
                              ints({integer("axis")}), ints({integer("step")})});
      case kSelect: return select(input(0), integer("axis"), integer("index"));
      case kIndexSelect:
        return node("Gather", {input(0), input(1, DType::kInt64)}, {{"axis", integer("axis")}});
      case kGather:
        return node("GatherElements", {input(0), input(1, DType::kInt64)},
                    {{"axis", integer("axis")}});
      case kEmbedding: return node("Gather", {input(1), input(0, DType::kInt64)});

      case kMatmul: return elementwise("MatMul");
      case kLinear: return linear();
      case kConv2d: return convolution();
      case kMaxPool2d: return pool("MaxPool", {});
      case kAvgPool2d: return pool("AveragePool", {{"count_include_pad", 1}});
      case kGlobalAvgPool2d: return node("Flatten", {elementwise("GlobalAveragePool")});
      case kBatchNorm: return batch_norm();
      case kLayerNorm: return elementwise("LayerNormalization", {{"epsilon", real("epsilon")}});
      case kAttention:
        return attention(input(0), input(1), input(2), value(op_->inputs[0]).shape[3]);
      case kSelfAttention: return self_attention();

      case kDropout: refuse_op(*op_, "it is random. Call it only while is_training()");
      case kUnknown:
        if (op_->computed_as != Graph::kNone) return name_of(op_->computed_as);
        refuse_op(*op_, "it is none of Coppice's ops. Compute its result with those");
      case kCrossEntropy:
      case kMseLoss:
      case kLabelRank: break;
    }
    refuse_op(*op_, "it is a loss or a metric. Leave it out of forward()");
  }

  // ---- The op's arguments ----

  const Graph::Value& value(Id id) const { return graph_.values[id]; }
  DType dtype() const { return value(op_->output).dtype; }
  int64_t integer(const char* key) const { return op_->attribute<int64_t>(key); }
  double real(const char* key) const { return op_->attribute<double>(key); }
  int64_t keepdim() const { return op_->attribute<bool>("keepdim") ? 1 : 0; }
  Ints list(const char* key) const {
    const auto& sizes = op_->attribute<Shape>(key);
    return {sizes.begin(), sizes.end()};
  }
  Ints pads() const {
    return {list("padding")[0], list("padding")[1], list("padding")[0], list("padding")[1]};
  }

  bool is_stored(Id id) const {
    return id == Graph::kNone ||
           (value(id).source != Source::kResult && value(id).source != Source::kInput);
  }

  Tensor stored(Id id) const {
    const Graph::Value& own = value(id);
    if (own.source == Source::kConstant) return own.constant;
    if (state_.contains(own.name) &&
        std::ranges::count(graph_.values, own.name, &Graph::Value::name) == 1) {
      const Tensor& tensor = state_.at(own.name);
      if (allclose(tensor, tensor)) return tensor;
      refuse_fmt("ONNX: {} holds a NaN. Export an earlier level, or other weights.", own.name);
    }
    refuse_fmt("ONNX: {} belongs to another model. Make that a part of this one with add().",
               own.name);
  }

  const std::string& name_of(Id id) {
    if (!names_.contains(id)) {
      names_[id] =
          file_.add_tensor(value(id).name.empty() ? "constant" : value(id).name, stored(id));
    }
    return names_.at(id);
  }

  // ONNX promotes nothing by itself.
  std::string input(size_t i, DType wanted) {
    const Graph::Value& own = value(op_->inputs[i]);
    if (own.source == Source::kNumber) return number(own.number, wanted);
    const std::string& name = name_of(op_->inputs[i]);
    return own.dtype == wanted ? name : node("Cast", {name}, {{"to", OnnxFile::type_of(wanted)}});
  }
  std::string input(size_t i) { return input(i, dtype()); }

  // ---- Sizes that follow the batch ----

  int64_t growth(Id id, int axis) const {
    return larger_.values[id].shape[axis] - value(id).shape[axis];
  }

  Shape declared_shape(Id id) const {
    Shape shape = value(id).shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (growth(id, axis) == 0) continue;
      shape[axis] =
          growth(id, axis) == 1 && shape[axis] == kFewer ? OnnxFile::kBatch : OnnxFile::kUnknown;
    }
    return shape;
  }

  // The result's shape, as a value that is computed from the batch's size.
  std::string computed_shape() {
    Ints fixed;
    Ints per_sample;
    for (const int64_t size : value(op_->output).shape) {
      per_sample.push_back(growth(op_->output, static_cast<int>(fixed.size())));
      fixed.push_back(size - kFewer * per_sample.back());
      if (per_sample.back() != 0 && fixed.back() != 0) {
        refuse_op(*op_, "its size is no multiple of the batch's");
      }
    }
    const std::string batch = node("Shape", {name_of(graph_.inputs[0])}, {{"end", 1}});
    return node("Add", {node("Mul", {batch, ints(per_sample)}), ints(fixed)});
  }

  // ---- Nodes ----

  std::string node(const char* type, const Names& inputs,
                   const OnnxFile::Attributes& attributes = {}) {
    return file_.add_node(fmt::format("{}/{}", op_->module, type), type, inputs, attributes);
  }
  std::string number(double constant, DType type) {
    return file_.add_tensor("number", Tensor::full(runtime_, {}, constant, {type}));
  }
  std::string number(double constant) { return number(constant, dtype()); }
  std::string ints(const Ints& values) {
    return file_.add_tensor("sizes", Tensor::from(runtime_, {std::ssize(values)}, values));
  }
  std::string permute(const std::string& x, const Ints& axes) {
    return node("Transpose", {x}, {{"perm", axes}});
  }
  std::string select(const std::string& x, int64_t axis, int64_t index) {
    return node("Gather", {x, number(static_cast<double>(index), DType::kInt64)}, {{"axis", axis}});
  }
  std::string reduce(const char* type, const std::string& x, int64_t keepdims) {
    return node(type, {x}, {{"axes", list("axes")}, {"keepdims", keepdims}});
  }

  // Of all the op's inputs, in the dtype of its result.
  std::string elementwise(const char* type, const OnnxFile::Attributes& attributes = {}) {
    Names inputs;
    for (size_t i = 0; i < op_->inputs.size(); ++i) inputs.push_back(input(i));
    return node(type, inputs, attributes);
  }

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

  std::string variance() {
    const Id x = op_->inputs[0];
    const int64_t count = value(x).shape.count() / value(op_->output).shape.count();
    const auto grows = [&](int64_t axis) { return growth(x, static_cast<int>(axis)) != 0; };
    if (integer("correction") != 0 && std::ranges::any_of(list("axes"), grows)) {
      refuse_op(*op_, "its divisor changes with the batch. Give a correction of 0");
    }
    const std::string deviation = node("Sub", {input(0), reduce("ReduceMean", input(0), 1)});
    const std::string biased = reduce("ReduceMean", node("Mul", {deviation, deviation}), keepdim());
    return node("Mul", {biased, number(static_cast<double>(count) /
                                       static_cast<double>(count - integer("correction")))});
  }

  std::string place_of(const char* type) {
    if (list("axes").size() != 1) refuse_op(*op_, "ONNX takes one axis. Flatten the others first");
    const DType own = std::max(value(op_->inputs[0]).dtype, DType::kFloat32);
    return node(type, {input(0, own)}, {{"axis", list("axes")[0]}, {"keepdims", keepdim()}});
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

  std::string pool(const char* type, OnnxFile::Attributes attributes) {
    attributes.insert(
        {{"kernel_shape", list("window")}, {"strides", list("stride")}, {"pads", pads()}});
    return elementwise(type, attributes);
  }

  std::string attention(const std::string& query, const std::string& key, const std::string& values,
                        int64_t depth) {
    const std::string products = node("MatMul", {query, permute(key, {0, 1, 3, 2})});
    const std::string scores = node("Mul", {products, number(1 / std::sqrt(depth))});
    return node("MatMul", {node("Softmax", {scores}, {{"axis", -1}}), values});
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

  std::string convolution() {
    const Shape& weight = value(op_->inputs[1]).shape;
    return node("Conv", layer_inputs(),
                {{"kernel_shape", Ints{weight[2], weight[3]}},
                 {"strides", list("stride")},
                 {"pads", pads()},
                 {"dilations", list("dilation")},
                 {"group", integer("groups")}});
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

  Runtime& runtime_;
  const NamedTensors state_;
  const Graph& graph_;
  const Graph& larger_;                          // The same, for one more sample.
  std::map<Id, int> uses_;                       // Of the values that reach the output.
  std::map<Id, const Graph::Op*> folded_norms_;  // By their inputs.
  std::map<Id, std::string> names_;
  OnnxFile file_;
  const Graph::Op* op_ = nullptr;  // The one that is being translated.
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
