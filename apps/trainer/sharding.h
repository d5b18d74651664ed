#pragma once

#include "apps/trainer/rank.h"
#include "data/sampler.h"
#include "dist/parallelism/parallelism.h"

// How the options spread a step over the ranks.
namespace coppice::app {

// Refuses by name what cannot go with --shards or --parallel. The ranks are known, and
// --batch-size-per-rank has not yet been turned into a batch size.
void check_sharding(const Options& options);

data::Batching batching_of(const Rank& rank);
// DDP, or FSDP, around what make_model() gave.
std::unique_ptr<dist::Parallelism> make_parallelism(const Rank& rank, nn::Module& model,
                                                    int64_t classes);
// Shards what make_model() declared, and gives it its first values. Null unless --parallel is fsdp.
std::unique_ptr<dist::Parallelism> shard_model(const Rank& rank, nn::Module& model,
                                               int64_t classes);

// The rows of one of a rank's shards. After the first it is a copy: kernels may be chosen by
// their operands' alignment, and that must not depend on which shards share a rank.
Tensor rows_of_shard(const Tensor& own_rows, const Range& rows);

}  // namespace coppice::app
