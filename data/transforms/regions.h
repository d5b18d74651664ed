#pragma once

#include "data/transforms/image_view.h"
#include "tensor/types/random.h"

// Where torchvision's transforms crop and erase.
namespace coppice::data {

// RandomResizedCrop's: 8% to all of the area, with sides in a ratio from 3:4 to 4:3.
Region draw_resized_crop(ImageSize image, Random& random);

// RandomErasing's: 2% to 33% of the area, with sides in a ratio from 0.3 to 3.3. It is empty if ten
// tries found none that fits.
Region draw_erasure(ImageSize image, Random& random);

// What Resize(shorter_side) makes of an image.
ImageSize with_shorter_side(ImageSize image, int64_t shorter_side);

// CenterCrop's. `crop` must fit in the image.
Region centre_crop(ImageSize image, ImageSize crop);

}  // namespace coppice::data
