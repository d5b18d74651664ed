#include "nn/io/onnx_builder.h"

#include <algorithm>

#include "base/text.h"

namespace coppice::nn {

using Source = Graph::Value::Source;

void refuse_op(const Graph::Op& op, std::string_view why) {
  refuse_fmt("ONNX: cannot export {}{}: {}.", op.name, op.module.empty() ? "" : " in " + op.module,
             why);
}

bool OnnxBuilder::is_stored(Id id) const {
  return id == Graph::kNone ||
         (value(id).source != Source::kResult && value(id).source != Source::kInput);
}

Tensor OnnxBuilder::stored(Id id) const {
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

const std::string& OnnxBuilder::name_of(Id id) {
  if (!names_.contains(id)) {
    names_[id] = file_.add_tensor(value(id).name.empty() ? "constant" : value(id).name, stored(id));
  }
  return names_.at(id);
}

std::string OnnxBuilder::input(size_t i, DType wanted) {
  const Graph::Value& own = value(op_->inputs[i]);
  if (own.source == Source::kNumber) return number(own.number, wanted);
  const std::string& name = name_of(op_->inputs[i]);
  return own.dtype == wanted ? name : node("Cast", {name}, {{"to", OnnxFile::type_of(wanted)}});
}

Shape OnnxBuilder::declared_shape(Id id) const {
  Shape shape = value(id).shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (growth(id, axis) == 0) continue;
    shape[axis] =
        growth(id, axis) == 1 && shape[axis] == kFewer ? OnnxFile::kBatch : OnnxFile::kUnknown;
  }
  return shape;
}

std::string OnnxBuilder::computed_shape() {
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

std::string OnnxBuilder::node(const char* type, const Names& inputs,
                              const OnnxFile::Attributes& attributes, int outputs) {
  return file_.add_node(fmt::format("{}/{}", op_->module, type), type, inputs, attributes, outputs);
}

std::string OnnxBuilder::elementwise(const char* type, const OnnxFile::Attributes& attributes) {
  Names inputs;
  for (size_t i = 0; i < op_->inputs.size(); ++i) inputs.push_back(input(i));
  return node(type, inputs, attributes);
}

}  // namespace coppice::nn
