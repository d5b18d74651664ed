#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "data/image_source.h"
#include "tensor/types/shape.h"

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

// Reads unsigned bytes with 1 to 4 axes, or the first column of a table of 32-bit labels, gzipped
// or not. Throws InputError for anything else.
IdxArray parse_idx(const std::string& name, std::string_view file);

struct IdxSplit {
  IdxArray images;  // [N, H, W], or [N, H, W, C] with 1 to 4 channels.
  IdxArray labels;  // [N]
};

// Checks that the four arrays belong together, or throws InputError. The mean and deviation are the
// training pixels', to three decimals. The description is left to the caller.
ImageSplits make_idx_splits(IdxSplit train, IdxSplit test, int64_t least_classes = 1);

}  // namespace coppice::data
