#include "apps/train/loaders.h"

#include <cstdio>
#include <set>

#include "base/text.h"

namespace coppice::app {
namespace {

// Names each image once, and only the first few.
std::function<void(const data::SkippedSample&)> bad_image_namer(const Rank& rank) {
  constexpr size_t kMostNamed = 100;
  return [&rank, named = std::set<int64_t>()](const data::SkippedSample& sample) mutable {
    if (named.size() == kMostNamed || !named.insert(sample.index).second) return;
    std::string warning = "warning: skipped " + sample.cause;
    if (named.size() == kMostNamed) warning += "\nwarning: more bad images are counted, not named";
    if (rank.is_leader()) return rank.console.print(warning);
    std::fprintf(stderr, "%s\n", warning.c_str());
  };
}

data::LoaderOptions loader_options(const Rank& rank, data::OnBadSample when_skipping) {
  const Options& options = rank.options;
  return {.workers = static_cast<int>(*options.workers),
          .prefetch = static_cast<int>(options.prefetch),
          .on_bad_sample =
              options.bad_images == BadImages::kSkip ? when_skipping : data::OnBadSample::kFail,
          .report_skipped = bad_image_namer(rank)};
}

}  // namespace

data::Batching batching_of(const Rank& rank) {
  const Options& options = rank.options;
  const int ranks = rank.group.size();
  // Under FSDP every rank must run the model equally often.
  const bool has_shards = options.shards && !options.uses_fsdp();
  const auto shards = static_cast<int>(has_shards ? *options.shards : options.accumulate * ranks);
  // `eval` takes a run's shards from its recipe, and may have more ranks than that.
  return {options.batch_size, ranks, rank.group.rank(), std::max(shards, ranks)};
}

data::EpochPlan training_plan(const Options& options, int64_t level, int64_t epoch,
                              int64_t first_step) {
  return {.shuffle = true,
          .key = RandomKey(options.seed).with("data").with(level),
          .epoch = epoch,
          .first_step = first_step,
          .repeats = options.ra_sampler ? options.ra_reps : 1,
          .evens_last_steps = true};
}

data::Loader training_loader(const Rank& rank, std::shared_ptr<const data::Dataset> dataset) {
  return training_loader(rank, std::move(dataset), batching_of(rank));
}

data::Loader training_loader(const Rank& rank, std::shared_ptr<const data::Dataset> dataset,
                             const data::Batching& batching) {
  return {rank.runtime, std::move(dataset), batching,
          loader_options(rank, data::OnBadSample::kReplace)};
}

data::Loader evaluation_loader(const Rank& rank, std::shared_ptr<const data::Dataset> dataset) {
  return {rank.runtime, std::move(dataset), batching_of(rank),
          loader_options(rank, data::OnBadSample::kDrop)};
}

NamedTensors rows_of(const data::Batch& batch, const Range& rows) {
  NamedTensors part;
  for (const auto& [name, tensor] : batch.tensors) {
    const Tensor view = tensor.slice(0, rows.begin, rows.end);
    part[name] = rows.begin == 0 ? view : view.clone(Purpose::kBatches);
  }
  return part;
}

void report_skipped_count(const Rank& rank, const data::Loader& loader, std::string_view what) {
  if (rank.options.bad_images != BadImages::kSkip) return;
  const Tensor total = Tensor::full(rank.runtime, {1}, static_cast<double>(loader.skipped_count()),
                                    {DType::kFloat64});
  rank.group.all_reduce(total);
  if (const auto count = static_cast<int64_t>(total.item()); count > 0) {
    rank.console.print(fmt::format("skipped {} bad {}{}", with_commas(count), what,
                                   count == 1 ? " image" : " images"));
  }
}

}  // namespace coppice::app
