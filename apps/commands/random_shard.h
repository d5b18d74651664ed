#pragma once

#include "apps/trainer/rank.h"
#include "apps/trainer/step_cache.h"
#include "nn/models/model_spec.h"

namespace coppice::app {

// This rank's part of one batch of noise, with random labels.
Shard random_shard(const Rank& rank, const nn::ModelSpec& spec);

}  // namespace coppice::app
