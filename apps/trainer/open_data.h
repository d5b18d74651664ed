#pragma once

#include "apps/extensions.h"
#include "apps/options/options.h"
#include "apps/output/model_card.h"

namespace coppice::app {

// The images that --data, --classes, --val-fraction and the limits select, checked. If it had to
// hold out test images, it records their share in the options.
// Without --classes, the labels are those of the run that this one goes on from, or of the `card`.
data::ImageSplits open_data(Options& options, const Extensions& extensions,
                            const ModelCard& card = {});

}  // namespace coppice::app
