#include "apps/trainer/sharding.h"

#include <algorithm>

#include "base/error.h"

namespace coppice::app {

void check_sharding(const Options& options) {
  if (!options.shards || options.command == Command::kEval) return;
  if (*options.ranks > *options.shards) {
    refuse_input("--shards ", *options.shards, ": each of the ", *options.ranks,
                 " ranks needs a shard. Give at least --shards ", *options.ranks,
                 ", or at most --ranks ", *options.shards, '.');
  }
  const auto refuse_if = [](bool is_given, const char* flag, const char* cause,
                            const char* remedy) {
    if (!is_given) return;
    refuse_input(flag,
                 ": cannot keep the same bits on any number of ranks, as --shards asks: ", cause,
                 ". ", remedy, '.');
  };
  constexpr const char* kChoose = "Leave one of the two out";
  refuse_if(options.batch_size_per_rank.has_value(), "--batch-size-per-rank",
            "the batch would grow with the ranks", "Give --batch-size");
  refuse_if(options.accumulate > 1, "--accumulate", "the shards would grow with the ranks",
            "Give more --shards instead");
  refuse_if(options.compress != "none", "--compress", "it rounds what each rank sends", kChoose);
  refuse_if(options.sync_bn, "--sync-bn",
            "the shards of one rank run in turn, and so cannot share statistics", kChoose);
  refuse_if(options.time_convolutions, "--time-convolutions",
            "each rank would choose its own algorithms", kChoose);
}

data::Batching batching_of(const Rank& rank) {
  const Options& options = rank.options;
  const int ranks = rank.group.size();
  // Under FSDP every rank must run the model equally often.
  const bool has_shards = options.shards && !options.uses_fsdp();
  const auto shards = static_cast<int>(has_shards ? *options.shards : options.accumulate * ranks);
  // `eval` takes a run's shards from its recipe, and may have more ranks than that.
  return {options.batch_size, ranks, rank.group.rank(), std::max(shards, ranks)};
}

dist::DataParallelOptions data_parallel_options(const Options& options) {
  dist::DataParallelOptions result{.shards = options.shards.value_or(0),
                                   .accumulate = options.accumulate};
  if (options.bucket_mb) {
    result.bucket_bytes =
        std::max<int64_t>(static_cast<int64_t>(*options.bucket_mb * (1 << 20)), 1);
  }
  if (options.buffers == "broadcast") result.buffers = dist::BufferSync::kBroadcast;
  if (options.compress == "bf16") result.hook = dist::bf16_compression_hook;
  return result;
}

Tensor rows_of_shard(const Tensor& own_rows, const Range& rows) {
  const Tensor view = own_rows.slice(0, rows.begin, rows.end);
  return rows.begin == 0 ? view : view.clone(Purpose::kBatches);
}

}  // namespace coppice::app
