#pragma once

#include <vector>

#include "data/transforms/filter.h"
#include "data/transforms/line_loops.h"

namespace coppice::data {

// Working memory that one thread reuses from image to image.
struct ResizeScratch {
  std::vector<uint8_t> strip;
  std::vector<uint8_t> resized_strip;
  std::vector<uint8_t> resized_rows;
};

// Gives the very bytes of Pillow's resize(). `input` is the part of the source that the filters
// read, and `output` has their sizes.
void resize(const ImageView& input, const Filter& rows, const Filter& columns,
            const Picture& output, ResizeScratch& scratch,
            BlendLines blend = fastest_blend_lines());

// The part of a source that two filters read.
Region source_region(const Filter& rows, const Filter& columns);

}  // namespace coppice::data
