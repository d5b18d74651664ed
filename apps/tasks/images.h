#pragma once

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/run/model_card.h"
#include "data/image_dataset.h"
#include "data/image_source.h"

namespace coppice::app {

inline constexpr int64_t kMaxClassFileBytes = 16 << 20;

// The images that --data, --classes, --val-fraction and the limits select, checked. If it had to
// hold out test images, it records their share in the options.
// Without --classes, the labels are those of the run that this one goes on from, or of the `card`.
data::ImageSplits open_data(Options& options, const Extensions& extensions,
                            const ModelCard& card = {});

// Fills in the options whose defaults follow from the weights' card or else from the data, and
// checks them.
void resolve_image_options(Options& options, const data::ImageSplits& splits,
                           const ModelCard& card);

// Both take resolved options.
data::ImageOptions training_images(const Options& options, const data::ImageSplits& splits);
data::ImageOptions evaluation_images(const Options& options);

}  // namespace coppice::app
