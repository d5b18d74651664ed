#include <algorithm>
#include <array>
#include <cmath>

#include "apps/cli/checks.h"
#include "apps/cli/options.h"
#include "base/error.h"
#include "base/text.h"

namespace coppice::app {
namespace {

double usual_rate(const TrainingOptions& options) {
  switch (options.optimizer) {
    case OptimizerKind::kSgd: return 0.1;
    case OptimizerKind::kAdadelta: return 1;
    case OptimizerKind::kRmsProp: return 0.01;
    default: return 1e-3;
  }
}

void check_schedule(const TrainingOptions& options) {
  if (options.lr_scheduler == Scheduler::kMultiStep && options.lr_milestones.empty()) {
    refuse_input("--lr-scheduler multistep: needs epochs to cut at, as in --lr-milestones 80 120.");
  }
  for (const double epoch : options.lr_milestones) {
    if (epoch == std::floor(epoch)) continue;
    refuse_fmt("--lr-milestones: {} is not a whole number. Give epochs, such as 80 120.", epoch);
  }
}

}  // namespace

void resolve_training(TrainingOptions& options) {
  if (!options.lr) options.lr = usual_rate(options);
  if (!options.betas.empty() && options.betas.size() != 2) {
    refuse_input("--betas: takes two values, such as 0.9 0.999.");
  }
  check_schedule(options);
}

void default_to_fine_tuning(Options& options) {
  const auto is_open = [&](const char* name) { return !options.chosen.contains(name); };
  // Published weights come at very different scales, and no one rate of SGD suits them all.
  const bool may_be_for_sgd =
      !std::ranges::all_of(std::array{"optimizer", "lr", "momentum", "nesterov"}, is_open);
  if (!options.follows_torchvision) {
    if (!may_be_for_sgd) options.optimizer = OptimizerKind::kAdamW;
    if (is_open("batch-size") && is_open("batch-size-per-rank")) options.batch_size = 64;
  }
  const bool bears_usual_rate = options.uses_adam() && !options.model.starts_with("vit_");
  if (is_open("lr")) options.lr = usual_rate(options) / (bears_usual_rate ? 1 : 10);
  // Rewinding the weights would take the new head back to where it knew nothing.
  if (is_open("between") && is_open("rewind-step") && is_open("rewind-epoch") &&
      options.when == When::kEnd) {
    options.between = Between::kLrRewind;
  }
}

}  // namespace coppice::app
