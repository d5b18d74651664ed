#include "tensor/safetensors.h"

#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <utility>
#include <vector>

#include "base/file.h"
#include "tensor/safetensors_header.h"

namespace coppice {
namespace {

constexpr int64_t kMaxFileBytes = int64_t{64} << 30;

// IEEE 754 binary16: a sign, 5 bits of exponent with a bias of 15, and 10 bits of fraction.
float half_to_float(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float magnitude = 0;
  if (exponent == 31) {
    magnitude = fraction == 0 ? std::numeric_limits<float>::infinity() : std::nanf("");
  } else if (exponent == 0) {
    magnitude = std::ldexp(static_cast<float>(fraction), -24);
  } else {
    magnitude = std::ldexp(static_cast<float>(1024 + fraction), exponent - 25);
  }
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

template <class Stored, class Loaded, class Convert = std::identity>
void write_converted(const Tensor& tensor, std::string_view bytes, Convert convert = {}) {
  std::vector<Loaded> values(tensor.count());
  for (size_t i = 0; i < values.size(); ++i) {
    Stored stored{};  // Other writers need not align their tensors.
    std::memcpy(&stored, bytes.data() + i * sizeof stored, sizeof stored);
    values[i] = static_cast<Loaded>(convert(stored));
  }
  tensor.write_bytes(values.data(), tensor.bytes());
}

void write_elements(const Tensor& tensor, std::string_view type, std::string_view bytes) {
  if (type == "F16") return write_converted<uint16_t, float>(tensor, bytes, half_to_float);
  if (type == "I8") return write_converted<int8_t, int64_t>(tensor, bytes);
  if (type == "I16") return write_converted<int16_t, int64_t>(tensor, bytes);
  if (type == "I32") return write_converted<int32_t, int64_t>(tensor, bytes);
  if (type == "BOOL") {
    // Kernels rely on a bool being 0 or 1.
    return write_converted<uint8_t, uint8_t>(tensor, bytes, [](uint8_t byte) { return byte != 0; });
  }
  tensor.write_bytes(bytes.data(), std::ssize(bytes));
}

}  // namespace

std::string encode_safetensors(const NamedTensors& tensors, SafetensorsMetadata metadata) {
  std::vector<StoredTensor> stored;
  for (const auto& [name, tensor] : tensors) {
    stored.push_back({name, stored_type_of(tensor.dtype()), tensor.shape()});
  }
  const int64_t total = lay_out(stored);
  std::string file = encode_safetensors_header(stored, std::move(metadata));
  const size_t start = file.size();
  file.resize(start + total);
  for (const StoredTensor& entry : stored) {
    tensors.at(entry.name).read_bytes(file.data() + start + entry.begin, entry.end - entry.begin);
  }
  return file;
}

void save_safetensors(const std::string& path, const NamedTensors& tensors,
                      SafetensorsMetadata metadata) {
  replace_file(path, encode_safetensors(tensors, std::move(metadata)));
}

NamedTensors load_safetensors(Runtime& runtime, const std::string& path) {
  const std::string file = read_file(path, kMaxFileBytes);
  const SafetensorsContent content = parse_safetensors(path, file);
  NamedTensors tensors;
  for (const StoredTensor& entry : content.tensors) {
    Tensor tensor = Tensor::empty(runtime, entry.shape,
                                  {.dtype = entry.type.dtype, .purpose = Purpose::kSnapshots});
    write_elements(tensor, entry.type.name, content.bytes_of(entry));
    tensors.emplace(entry.name, std::move(tensor));
  }
  return tensors;
}

}  // namespace coppice
