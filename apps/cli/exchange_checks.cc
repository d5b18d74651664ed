#include "apps/cli/checks.h"
#include "apps/cli/options.h"
#include "base/text.h"

namespace coppice::app {
namespace {

template <class T>
void settle(std::optional<T>& option, bool applies, T usual) {
  option = applies ? std::optional(option.value_or(usual)) : std::nullopt;
}

void check_local_steps(const Options& options) {
  const auto refuse_if = [](bool is_given, const std::string& flag, const char* cause) {
    if (!is_given) return;
    refuse_fmt("--local-steps: cannot go with {}, since {}. Leave one of the two out.", flag,
               cause);
  };
  refuse_if(options.parallel != Parallel::kDdp, fmt::format("--parallel {}", options.parallel),
            "each rank trains a whole model with an optimiser of its own");
  refuse_if(options.shards.has_value(), "--shards", "the result depends on the number of ranks");
  refuse_if(options.compress != Compress::kNone, "--compress", "no gradients travel");
  refuse_if(options.sync_bn, "--sync-bn", "the ranks' models differ between outer steps");
  refuse_if(options.model_ema, "--model-ema", "each rank would average a different model");
  refuse_if(options.buffers != Buffers::kMean, fmt::format("--buffers {}", options.buffers),
            "an outer step takes their mean");
}

}  // namespace

void resolve_exchange(Options& options) {
  if (options.local_steps == 0) options.local_steps.reset();
  const bool is_local = options.local_steps.has_value();
  if (is_local) check_local_steps(options);
  settle<int64_t>(options.powersgd_rank, options.compress == Compress::kPowerSgd, 4);
  settle(options.topk_share, options.compress == Compress::kTopK, 0.1);
  // DiLoCo's values are for Adam. On top of SGD's usual rate and momentum, they overshoot.
  settle(options.outer_lr, is_local, options.uses_adam() ? 0.7 : 1);
  settle(options.outer_momentum, is_local, options.uses_adam() ? 0.9 : 0);
  settle(options.exact_until, options.approximates_sums(), 0.02);
}

}  // namespace coppice::app
