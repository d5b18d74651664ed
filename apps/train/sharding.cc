#include "apps/train/sharding.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "dist/ddp/data_parallel.h"
#include "dist/ddp/sync_batch_norm.h"
#include "dist/fsdp/fsdp.h"

namespace coppice::app {
namespace {

void check_full_sharding(const Options& options) {
  if (options.command == Command::kEval) return;  // Its recipe may be that of either kind of run.
  const auto refuse_if = [&](bool is_given, const char* flag, const char* remedy) {
    if (!is_given) return;
    refuse_fmt("{}: does not apply to --parallel {}. {}.", flag, options.parallel, remedy);
  };
  if (!options.uses_fsdp()) {
    constexpr const char* kRemedy = "Give --parallel fsdp, or leave it out";
    refuse_if(options.fsdp_unit_size.has_value(), "--fsdp-unit-size", kRemedy);
    refuse_if(options.fsdp_parameters != FsdpParameters::kAuto, "--fsdp-parameters", kRemedy);
    refuse_if(options.fsdp_reduction != Precision::kFp32, "--fsdp-reduction", kRemedy);
    return;
  }
  refuse_if(options.shards.has_value(), "--shards",
            "Leave it out: FSDP resumes on any number of ranks, though not with the same bits");
  refuse_if(options.compress != Compress::kNone, "--compress",
            "Give --fsdp-reduction bf16 instead");
  refuse_if(options.bucket_mb.has_value(), "--bucket-mb", "Give --fsdp-unit-size instead");
  refuse_if(options.buffers != Buffers::kMean, "--buffers", "Leave it out: FSDP takes their mean");
}

dist::DataParallelOptions data_parallel_options(const ParallelOptions& options) {
  dist::DataParallelOptions result{
      .shards = options.shards.value_or(0), .accumulate = options.accumulate, .live_only = true};
  if (options.bucket_mb) {
    result.bucket_bytes =
        std::max<int64_t>(static_cast<int64_t>(*options.bucket_mb * (1 << 20)), 1);
  }
  if (options.buffers == Buffers::kBroadcast) result.buffers = dist::BufferSync::kBroadcast;
  if (options.compress == Compress::kBf16) result.hook = dist::bf16_compression_hook;
  return result;
}

}  // namespace

void check_sharding(const Options& options) {
  check_full_sharding(options);
  if (!options.shards || options.command == Command::kEval) return;
  if (*options.ranks > *options.shards) {
    refuse_fmt(
        "--shards {}: each of the {} ranks needs a shard. Give at least --shards {}, or at most "
        "--ranks {}.",
        *options.shards, *options.ranks, *options.ranks, *options.shards);
  }
  const auto refuse_if = [](bool is_given, const char* flag, const char* cause,
                            const char* remedy) {
    if (!is_given) return;
    refuse_fmt("{}: cannot keep the same bits on any number of ranks, as --shards asks: {}. {}.",
               flag, cause, remedy);
  };
  constexpr const char* kChoose = "Leave one of the two out";
  refuse_if(options.batch_size_per_rank.has_value(), "--batch-size-per-rank",
            "the batch would grow with the ranks", "Give --batch-size, and the data as --data");
  refuse_if(options.accumulate > 1, "--accumulate", "the shards would grow with the ranks",
            "Give more --shards instead");
  refuse_if(options.compress != Compress::kNone, "--compress", "it alters what each rank sends",
            kChoose);
  refuse_if(options.sync_bn, "--sync-bn",
            "the shards of one rank run in turn, and so cannot share statistics", kChoose);
  refuse_if(options.time_convolutions, "--time-convolutions",
            "each rank would choose its own algorithms", kChoose);
}

std::unique_ptr<dist::Parallelism> shard_model(const Rank& rank, nn::Module& model) {
  const Options& options = rank.options;
  if (!options.uses_fsdp()) return nullptr;
  const auto dtype = [](bool is_bf16) { return is_bf16 ? DType::kBFloat16 : DType::kFloat32; };
  dist::FsdpOptions settings{
      .seed = static_cast<uint64_t>(options.seed),
      .parameter_precision = options.fsdp_parameters == FsdpParameters::kAuto
                                 ? rank.precision()
                                 : dtype(options.fsdp_parameters == FsdpParameters::kBf16),
      .reduction_precision = dtype(options.fsdp_reduction == Precision::kBf16),
      .accumulate = options.accumulate};
  if (options.fsdp_unit_size) {
    settings.units = [size = *options.fsdp_unit_size](const nn::Module& whole) {
      return nn::modules_of_size(whole, size);
    };
  }
  return std::make_unique<dist::Fsdp>(model, rank.group, settings);
}

std::unique_ptr<dist::Parallelism> make_parallelism(const Rank& rank, nn::Module& model,
                                                    std::shared_ptr<dist::Compressor> compressor) {
  std::unique_ptr<dist::Parallelism> parallel = shard_model(rank, model);
  if (!parallel) {
    dist::DataParallelOptions options = data_parallel_options(rank.options);
    options.compressor = std::move(compressor);
    parallel = std::make_unique<dist::DataParallel>(model, rank.group, options);
  }
  // Shares follow from the batch's size, and the ranks prune together.
  parallel->skip_step_checks();
  if (rank.options.sync_bn) dist::convert_to_sync_batch_norm(model, rank.group);
  return parallel;
}

}  // namespace coppice::app
