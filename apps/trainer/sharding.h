#pragma once

#include "apps/trainer/rank.h"
#include "data/sampler.h"
#include "dist/data_parallel.h"

// How the options cut a step into shards.
namespace coppice::app {

// Refuses by name what cannot go with --shards. The ranks are known, and --batch-size-per-rank has
// not yet been turned into a batch size.
void check_sharding(const Options& options);

data::Batching batching_of(const Rank& rank);
dist::DataParallelOptions data_parallel_options(const Options& options);

// The rows of one of a rank's shards. After the first it is a copy: kernels may be chosen by
// their operands' alignment, and that must not depend on which shards share a rank.
Tensor rows_of_shard(const Tensor& own_rows, const Range& rows);

}  // namespace coppice::app
