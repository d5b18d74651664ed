#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/protobuf.h"
#include "tensor/tensor.h"

namespace coppice::nn {

// Writes the messages of onnx.proto. A value is known by its name.
class OnnxFile {
 public:
  using Ints = std::vector<int64_t>;
  using Attributes = std::map<std::string, std::variant<int64_t, double, Ints, std::string>>;
  // In an input's or an output's shape.
  static constexpr int64_t kBatch = -1;
  static constexpr int64_t kUnknown = -2;

  // TensorProto's number for it.
  static int64_t type_of(DType dtype);

  // Each returns the new value's name: `name`, or if that is taken, one like it.
  std::string add_input(const std::string& name, DType dtype, const Shape& shape);
  std::string add_tensor(const std::string& name, const Tensor& tensor);
  // Of a node with several outputs, the value is the last.
  std::string add_node(const std::string& name, const char* type,
                       const std::vector<std::string>& inputs, const Attributes& attributes = {},
                       int outputs = 1);
  void add_output(const std::string& value, DType dtype, const Shape& shape);

  // Throws InputError if it is over the 2 GiB that a protocol buffer may have.
  std::string bytes(const std::map<std::string, std::string>& metadata) const;

 private:
  std::string claim(const std::string& name);

  ProtoMessage graph_;
  std::set<std::string> names_;
};

}  // namespace coppice::nn
