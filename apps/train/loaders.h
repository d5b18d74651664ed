#pragma once

#include <memory>
#include <string_view>

#include "apps/cli/options.h"
#include "apps/run/rank.h"
#include "data/loader.h"

// How a rank gets its part of each batch.
namespace coppice::app {

data::Batching batching_of(const Rank& rank);
data::EpochPlan training_plan(const Options& options, int64_t level, int64_t epoch,
                              int64_t first_step = 0);

data::Loader training_loader(const Rank& rank, std::shared_ptr<const data::Dataset> dataset);
data::Loader training_loader(const Rank& rank, std::shared_ptr<const data::Dataset> dataset,
                             const data::Batching& batching);
data::Loader evaluation_loader(const Rank& rank, std::shared_ptr<const data::Dataset> dataset);

// The rows of one of a rank's shards. After the first they are copies: kernels may be chosen by
// their operands' alignment, and that must not depend on which shards share a rank.
NamedTensors rows_of(const data::Batch& batch, const Range& rows);

// A collective, for the end of an epoch: prints how many bad images all ranks have skipped, if any.
// `what` is "training" or "test".
void report_skipped_count(const Rank& rank, const data::Loader& loader, std::string_view what);

}  // namespace coppice::app
