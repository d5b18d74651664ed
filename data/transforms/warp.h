#pragma once

#include "data/transforms/image_view.h"

// Transforms that move pixels. `output` has the size of `input`, and shares no memory with it. What
// comes from outside the input is black.
namespace coppice::data {

// The point (x, y) of the output shows the point (xx * x + xy * y + x0, yx * x + yy * y + y0) of
// the input. The first pixel spans 0 to 1.
struct Affine {
  double xx = 1;
  double xy = 0;
  double x0 = 0;
  double yx = 0;
  double yy = 1;
  double y0 = 0;
};

// Anticlockwise, about the centre.
Affine rotation(double degrees, ImageSize size);

// As Pillow's transform().
void warp(const ImageView& input, const Affine& map, Interpolation interpolation,
          const Picture& output);

// The output's first pixel is the input's at (top, left), which may lie outside it.
void shift(const ImageView& input, int64_t top, int64_t left, const Picture& output);

// Left to right, in place.
void flip(const Picture& picture);

}  // namespace coppice::data
