#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensor/shape.h"

namespace coppice::data {

// For an IDX file, and for its elements once inflated.
inline constexpr int64_t kMaxIdxBytes = int64_t{4} << 30;

// The content of an IDX file, MNIST's format: two zero bytes, the element type, the number of axes,
// a big-endian 32-bit size for each axis, and then the elements in row-major order.
struct IdxArray {
  std::string name;  // For messages.
  Shape shape;
  std::string elements;
};

// Reads unsigned bytes with 1 to 4 axes, gzipped or not. Throws InputError for anything else.
IdxArray parse_idx(const std::string& name, std::string_view file);

}  // namespace coppice::data
