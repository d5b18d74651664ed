#pragma once

#include <functional>

#include "apps/trainer/metrics.h"
#include "apps/trainer/rank.h"
#include "data/loader.h"
#include "nn/module.h"

namespace coppice::app {

// Sees each batch of this rank, with its logits; they are undefined if the batch has no rows.
using BatchObserver = std::function<void(const data::Batch&, const Variable& logits)>;

// A collective. Scores every sample that can be read exactly once, and leaves the model in the mode
// it found.
Scores evaluate(const Rank& rank, nn::Module& model, data::Loader& loader,
                const BatchObserver& observe);

}  // namespace coppice::app
