#pragma once

#include "apps/options/options.h"
#include "apps/output/model_card.h"
#include "data/image_dataset.h"
#include "data/image_splits.h"

namespace coppice::app {

// Fills in the options whose defaults follow from the weights' card or else from the data, and
// checks them.
void resolve_image_options(Options& options, const data::ImageSplits& splits,
                           const ModelCard& card);

// Both take resolved options.
data::ImageOptions training_images(const Options& options, const data::ImageSplits& splits);
data::ImageOptions evaluation_images(const Options& options);

}  // namespace coppice::app
