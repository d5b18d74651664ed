#pragma once

#include "apps/options/options.h"
#include "data/image_dataset.h"
#include "data/image_splits.h"

namespace coppice::app {

// Fills in the options whose defaults follow from the data, and checks them against it.
void resolve_image_options(Options& options, const data::ImageSplits& splits);

// Both take resolved options.
data::ImageOptions training_images(const Options& options, const data::ImageSplits& splits);
data::ImageOptions evaluation_images(const Options& options);

}  // namespace coppice::app
