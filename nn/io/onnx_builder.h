#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "autograd/graph.h"
#include "nn/io/onnx_file.h"
#include "tensor/named_tensors.h"

namespace coppice::nn {

// The batches of the two traces. At 1, a batch could pass for an axis that is broadcast.
inline constexpr int64_t kFewer = 2;
inline constexpr int64_t kMore = 3;

[[noreturn]] void refuse_op(const Graph::Op& op, std::string_view why);

// What the translation of every op is made of: its arguments, and nodes. A string names a value in
// the file.
class OnnxBuilder {
 protected:
  using Id = Graph::Id;
  using Ints = OnnxFile::Ints;
  using Names = std::vector<std::string>;

  OnnxBuilder(Runtime& runtime, NamedTensors state, const Graph& graph, const Graph& larger)
      : runtime_(runtime), state_(std::move(state)), graph_(graph), larger_(larger) {}

  // ---- The op's arguments ----

  const Graph::Value& value(Id id) const { return graph_.values[id]; }
  DType dtype() const { return value(op_->output).dtype; }
  int64_t integer(const char* key) const { return op_->attribute<int64_t>(key); }
  double real(const char* key) const { return op_->attribute<double>(key); }
  int64_t flag(const char* key) const { return op_->attribute<bool>(key) ? 1 : 0; }
  Ints list(const char* key) const {
    const auto& sizes = op_->attribute<Shape>(key);
    return {sizes.begin(), sizes.end()};
  }
  Ints pads() const {
    return {list("padding")[0], list("padding")[1], list("padding")[0], list("padding")[1]};
  }

  bool is_stored(Id id) const;
  Tensor stored(Id id) const;
  const std::string& name_of(Id id);
  // ONNX promotes nothing by itself.
  std::string input(size_t i, DType wanted);
  std::string input(size_t i) { return input(i, dtype()); }

  // ---- Sizes that follow the batch ----

  int64_t growth(Id id, int axis) const {
    return larger_.values[id].shape[axis] - value(id).shape[axis];
  }
  Shape declared_shape(Id id) const;
  // The result's shape, as a value that is computed from the batch's size.
  std::string computed_shape();

  // ---- Nodes ----

  std::string node(const char* type, const Names& inputs,
                   const OnnxFile::Attributes& attributes = {}, int outputs = 1);
  std::string constant(const Variable& tensor) {
    return file_.add_tensor("constant", tensor.value());
  }
  std::string number(double scalar, DType type) {
    return file_.add_tensor("number", Tensor::full(runtime_, {}, scalar, {type}));
  }
  std::string number(double scalar) { return number(scalar, dtype()); }
  std::string index(int64_t place) { return number(static_cast<double>(place), DType::kInt64); }
  std::string ints(const Ints& values) {
    return file_.add_tensor("sizes", Tensor::from(runtime_, {std::ssize(values)}, values));
  }
  std::string permute(const std::string& x, const Ints& axes) {
    return node("Transpose", {x}, {{"perm", axes}});
  }
  std::string select(const std::string& x, int64_t axis, int64_t place) {
    return node("Gather", {x, index(place)}, {{"axis", axis}});
  }
  std::string reduce(const char* type, const std::string& x, int64_t keepdims) {
    return node(type, {x}, {{"axes", list("axes")}, {"keepdims", keepdims}});
  }
  // Of all the op's inputs, in the dtype of its result.
  std::string elementwise(const char* type, const OnnxFile::Attributes& attributes = {});

  Runtime& runtime_;
  const NamedTensors state_;
  const Graph& graph_;
  const Graph& larger_;  // The same, for one more sample.
  std::map<Id, std::string> names_;
  OnnxFile file_;
  const Graph::Op* op_ = nullptr;  // The one that is being translated.
};

}  // namespace coppice::nn
