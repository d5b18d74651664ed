#include "tensor/safetensors.h"

#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <utility>
#include <vector>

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

void write_safetensors(ByteSink* sink, const LazyTensors& tensors, SafetensorsMetadata metadata) {
  std::vector<StoredTensor> stored;
  for (const auto& [name, tensor] : tensors) {
    stored.push_back({name, stored_type_of(tensor.dtype), tensor.shape});
  }
  lay_out(stored);
  if (sink != nullptr) sink->append(encode_safetensors_header(stored, std::move(metadata)));
  std::string bytes;
  for (const StoredTensor& entry : stored) {
    const Tensor tensor = tensors.at(entry.name).get();
    if (sink == nullptr) continue;
    bytes.resize(entry.end - entry.begin);
    tensor.read_bytes(bytes.data(), std::ssize(bytes));
    sink->append(bytes);
  }
}

std::string encode_safetensors(const NamedTensors& tensors, SafetensorsMetadata metadata) {
  StringSink file;
  write_safetensors(&file, lazily(tensors), std::move(metadata));
  return std::move(file.bytes);
}

void save_safetensors(const std::string& path, const NamedTensors& tensors,
                      SafetensorsMetadata metadata) {
  replace_file_with(path, [&](ByteSink& file) {
    write_safetensors(&file, lazily(tensors), std::move(metadata));
  });
}

LazyTensors open_safetensors(Runtime& runtime, const std::string& path) {
  const auto content = std::make_shared<const SafetensorsContent>(
      parse_safetensors(path, open_file(path, kMaxFileBytes)));
  LazyTensors tensors;
  for (const StoredTensor& entry : content->tensors) {
    const auto read = [link = runtime.link(), content, &entry] {
      Tensor tensor = Tensor::empty(link->get("a safetensors file"), entry.shape,
                                    {.dtype = entry.type.dtype, .purpose = Purpose::kSnapshots});
      write_elements(tensor, entry.type.name, content->bytes_of(entry));
      return tensor;
    };
    tensors[entry.name] = {entry.type.dtype, entry.shape, read};
  }
  return tensors;
}

NamedTensors load_safetensors(Runtime& runtime, const std::string& path) {
  NamedTensors tensors;
  for (const auto& [name, stored] : open_safetensors(runtime, path)) tensors[name] = stored.get();
  return tensors;
}

}  // namespace coppice
