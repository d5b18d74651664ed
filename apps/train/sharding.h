#pragma once

#include "apps/cli/options.h"
#include "apps/run/rank.h"
#include "dist/ddp/compressor.h"
#include "dist/parallelism/parallelism.h"

// How the options spread a step over the ranks.
namespace coppice::app {

// Refuses by name what cannot go with --shards or --parallel. The ranks are known, and
// --batch-size-per-rank has not yet been turned into a batch size.
void check_sharding(const Options& options);

// DDP, or FSDP, around what make_model() gave. FSDP draws the model's first values.
std::unique_ptr<dist::Parallelism> make_parallelism(
    const Rank& rank, nn::Module& model, std::shared_ptr<dist::Compressor> compressor = nullptr);
// FSDP alone. Null unless --parallel is fsdp.
std::unique_ptr<dist::Parallelism> shard_model(const Rank& rank, nn::Module& model);

}  // namespace coppice::app
