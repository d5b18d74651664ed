#include "nn/io/onnx_file.h"

#include <array>

#include "base/text.h"

namespace coppice::nn {
namespace {

// The fields of onnx.proto that are used.
enum ModelField { kIrVersion = 1, kProducer = 2, kGraph = 7, kOpsetImport = 8, kMetadata = 14 };
enum OpsetField { kOpsetVersion = 2 };
enum EntryField { kKey = 1, kText = 2 };
enum GraphField { kNode = 1, kGraphName = 2, kInitializer = 5, kInput = 11, kOutput = 12 };
enum NodeField { kNodeInput = 1, kNodeOutput = 2, kNodeName = 3, kOpType = 4, kAttribute = 5 };
enum AttributeField {
  kAttributeName = 1,
  kFloat = 2,
  kInt = 3,
  kString = 4,
  kInts = 8,
  kAttributeType = 20
};
enum AttributeType { kIsFloat = 1, kIsInt = 2, kIsString = 3, kIsInts = 7 };
enum TensorField { kDims = 1, kDataType = 2, kTensorName = 8, kRawData = 9 };
enum ValueInfoField { kValueName = 1, kValueType = 2 };
enum TypeField { kTensorType = 1 };
enum TensorTypeField { kElementType = 1, kShape = 2 };
enum ShapeField { kDimension = 1 };
enum DimensionField { kSize = 1, kSizeName = 2 };

constexpr int kIr = 8;
constexpr int kOpset = 17;  // The first with LayerNormalization.

ProtoMessage value_info(const std::string& name, DType dtype, const Shape& shape) {
  ProtoMessage sizes;
  for (const int64_t size : shape) {
    ProtoMessage dimension;
    if (size == OnnxFile::kBatch) dimension.add(kSizeName, "batch");
    if (size >= 0) dimension.add_int(kSize, size);
    sizes.add(kDimension, dimension);
  }
  const ProtoMessage tensor =
      ProtoMessage().add_int(kElementType, OnnxFile::type_of(dtype)).add(kShape, sizes);
  return ProtoMessage()
      .add(kValueName, name)
      .add(kValueType, ProtoMessage().add(kTensorType, tensor));
}

}  // namespace

int64_t OnnxFile::type_of(DType dtype) {
  return std::array{9, 2, 7, 16, 1, 11}.at(static_cast<size_t>(dtype));
}

std::string OnnxFile::claim(const std::string& name) {
  const std::string free = names_.contains(name) ? fmt::format("{}_{}", name, names_.size()) : name;
  return names_.insert(free).second ? free : claim(free);
}

std::string OnnxFile::add_input(const std::string& name, DType dtype, const Shape& shape) {
  std::string own = claim(name);
  graph_.add(kInput, value_info(own, dtype, shape));
  return own;
}

std::string OnnxFile::add_tensor(const std::string& name, const Tensor& tensor) {
  std::string own = claim(name);
  std::string data(tensor.bytes(), '\0');
  tensor.read_bytes(data.data(), tensor.bytes());
  ProtoMessage message;
  for (const int64_t size : tensor.shape()) message.add_int(kDims, size);
  message.add_int(kDataType, type_of(tensor.dtype())).add(kTensorName, own).add(kRawData, data);
  graph_.add(kInitializer, message);
  return own;
}

std::string OnnxFile::add_node(const std::string& name, const char* type,
                               const std::vector<std::string>& inputs, const Attributes& attributes,
                               int outputs) {
  std::string own = claim(name);
  ProtoMessage node;
  for (const std::string& input : inputs) node.add(kNodeInput, input);
  for (int i = 1; i < outputs; ++i) node.add(kNodeOutput, claim(name));
  node.add(kNodeOutput, own).add(kNodeName, own).add(kOpType, type);
  for (const auto& [key, value] : attributes) {
    ProtoMessage attribute;
    attribute.add(kAttributeName, key);
    if (const auto* whole = std::get_if<int64_t>(&value)) {
      attribute.add_int(kInt, *whole).add_int(kAttributeType, kIsInt);
    } else if (const auto* real = std::get_if<double>(&value)) {
      attribute.add_float(kFloat, static_cast<float>(*real)).add_int(kAttributeType, kIsFloat);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      attribute.add(kString, *text).add_int(kAttributeType, kIsString);
    } else {
      for (const int64_t item : std::get<Ints>(value)) attribute.add_int(kInts, item);
      attribute.add_int(kAttributeType, kIsInts);
    }
    node.add(kAttribute, attribute);
  }
  graph_.add(kNode, node);
  return own;
}

void OnnxFile::add_output(const std::string& value, DType dtype, const Shape& shape) {
  graph_.add(kOutput, value_info(value, dtype, shape)).add(kGraphName, "model");
}

std::string OnnxFile::bytes(const std::map<std::string, std::string>& metadata) const {
  ProtoMessage model;
  model.add_int(kIrVersion, kIr).add(kProducer, "Coppice").add(kGraph, graph_);
  model.add(kOpsetImport, ProtoMessage().add_int(kOpsetVersion, kOpset));
  for (const auto& [key, text] : metadata) {
    model.add(kMetadata, ProtoMessage().add(kKey, key).add(kText, text));
  }
  if (std::ssize(model.bytes()) > INT32_MAX) {
    refuse_fmt("ONNX: the model takes {}, and a file holds up to 2 GiB. Prune more channels.",
               readable_bytes(std::ssize(model.bytes())));
  }
  return model.bytes();
}

}  // namespace coppice::nn
