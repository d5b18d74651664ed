#pragma once

#include "apps/extensions.h"
#include "apps/options/options.h"

namespace coppice::app {

// The images that --data, --classes, --val-fraction and the limits select, checked. If it had to
// hold out test images, it records their share in the options.
data::ImageSplits open_data(Options& options, const Extensions& extensions);

}  // namespace coppice::app
