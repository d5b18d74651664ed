#pragma once

#include <string>

#include "data/image_splits.h"

// What a fixed sample of the images tells, in any format. Bad images are passed over: whoever reads
// them later reports them, or skips them.
namespace coppice::data {

// Sets `mean` and `std` to those of up to 1,024 of `images`.
void measure_sample(const ImageSource& images, ImageSplits& splits);

// Throws InputError if images of different classes are all the same, or all of one flat colour.
// `what` names them in the message.
void require_variety(const ImageSource& images, const std::string& what);

// The SHA-256 of every label, and of the pixels of up to 1,024 images.
std::string sampled_checksum(const ImageSource& images);

}  // namespace coppice::data
