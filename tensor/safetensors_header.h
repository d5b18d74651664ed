#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "tensor/safetensors.h"
#include "tensor/types/dtype.h"
#include "tensor/types/shape.h"

namespace coppice {

// A safetensors file is a little-endian 64-bit length, a JSON header of that length, and then the
// tensors' elements, with no gaps.

struct StoredType {
  std::string_view name;
  int64_t size;
  DType dtype;  // What it is loaded as. If this is larger than `size`, the elements are widened.
};

const StoredType& stored_type_of(DType dtype);

struct StoredTensor {
  std::string name;
  StoredType type;
  Shape shape;
  int64_t begin = 0;  // In bytes from the end of the header.
  int64_t end = 0;
};

// Orders the tensors, and gives each its `begin` and `end`. Returns the bytes of all.
int64_t lay_out(std::vector<StoredTensor>& tensors);

// The length and the JSON, padded so that the elements start at a multiple of 8 bytes.
std::string encode_safetensors_header(const std::vector<StoredTensor>& tensors,
                                      SafetensorsMetadata metadata);

struct SafetensorsContent {
  std::string bytes_of(const StoredTensor& tensor) const {
    return file.read(start + tensor.begin, tensor.end - tensor.begin);
  }

  std::vector<StoredTensor> tensors;
  ByteSource file;
  int64_t start = 0;  // Of the elements.
  SafetensorsMetadata metadata;
};

// Reads only the header. On return, the tensors are known to cover the rest of the file exactly.
// `path` is for messages.
SafetensorsContent parse_safetensors(const std::string& path, const ByteSource& file);

}  // namespace coppice
