#pragma once

#include "data/transforms/image_view.h"

// Changes of tone, in place, with the bytes that torchvision gets from Pillow. A `factor` of 1
// changes nothing. Unless a picture has three channels, its first counts as its grey.
namespace coppice::data {

// A copy with one channel, as Pillow's convert("L") gives.
ImageView in_grey(const ImageView& image, std::vector<uint8_t>& memory);

// 0 gives black.
void adjust_brightness(const Picture& picture, float factor);
// 0 gives grey.
void adjust_saturation(const Picture& picture, float factor);
// 0 gives the mean grey everywhere.
void adjust_contrast(const Picture& picture, float factor);
// 0 blurs.
void adjust_sharpness(const Picture& picture, float factor, std::vector<uint8_t>& scratch);

// Keeps the highest `bits` of each value.
void posterize(const Picture& picture, int bits);
// Inverts the values from `threshold` up.
void solarize(const Picture& picture, double threshold);
// Stretches each channel to span 0 to 255.
void autocontrast(const Picture& picture);
// Flattens each channel's histogram.
void equalize(const Picture& picture);

}  // namespace coppice::data
