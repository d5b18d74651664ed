#pragma once

#include <memory>

#include "apps/trainer/rank.h"
#include "dist/fsdp/fsdp.h"

// What the options make of FSDP.
namespace coppice::app {

// Refuses by name the flags that belong to the other kind of --parallel.
void check_full_sharding(const Options& options);

// Shards what make_model() declared, and gives it its first values. Null unless --parallel is fsdp.
std::unique_ptr<dist::Fsdp> shard_model(const Rank& rank, nn::Module& model, int64_t classes);

}  // namespace coppice::app
