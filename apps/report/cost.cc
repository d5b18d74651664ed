#include "apps/report/cost.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "apps/run/tables.h"

namespace coppice::app {
namespace {

// Of a training step: the forward pass, the inputs' gradient and the weights' are alike in size.
constexpr double kOnePass = 1.0 / 3;

double flops_share(const RunRecord& run, int64_t level) {
  const double share = remaining_flops_of(run.layers[level]);
  if (share >= 0) return share;
  return run.levels[level].sparsity == 0 ? 1 : NAN;
}

// How much of what a level removes is still there, on average over its steps. After the k-th of n
// prunings that is (1 - k / n)^3.
double mean_share_yet_to_go(const RunRecord& run) {
  const double from = run.number("gradual-from");
  const double prunings = run.number("gradual-prunings");
  return from + (run.number("gradual-until") - from) * std::pow((prunings + 1) / (2 * prunings), 2);
}

double epochs_of(const RunRecord& run, int64_t level) {
  const double epochs = run.number("epochs") * std::max(1.0, run.number("cycles"));
  const std::string between = run.fact("options.between");
  if (level == 0 || (between != "rewind" && between != "lr-rewind")) return epochs;
  const double steps = std::ceil(run.train_samples() / run.number("batch-size"));
  return std::max(0.0, epochs - run.number("rewind-step") / steps);
}

double cost_of_level(const RunRecord& run, int64_t level, const std::vector<double>& earlier) {
  if (level > 0 && !(run.fact("options.like") + run.fact("options.masks-of")).empty()) return NAN;
  const bool is_pruned = level > 0 || run.number("sparsity") > 0;
  const std::string when = run.fact("options.when");
  const double share = flops_share(run, level);
  double step = share;
  if (is_pruned && when == "gradual") {
    step += ((level > 0 ? flops_share(run, 0) : 1) - share) * mean_share_yet_to_go(run);
  }
  if ((is_pruned || when == "end") && run.fact("options.regrow") == "rigl") {
    step += kOnePass * (1 - share) * run.number("regrow-until") / run.number("regrow-every");
  }
  const std::string distill = run.fact("options.distill");
  const bool has_own_teacher = !run.fact("options.teacher").empty() && distill != "false";
  const bool learns_from_level_0 = level > 0 && !has_own_teacher && distill == "true";
  if (has_own_teacher) step += kOnePass;
  if (learns_from_level_0) step += kOnePass * flops_share(run, 0);

  double cost = epochs_of(run, level) * run.train_samples() * step;
  if (level > 0 && when == "end") {
    cost += earlier[level - 1];
  } else if (learns_from_level_0) {
    cost += earlier[0];
  }
  return cost;
}

}  // namespace

std::vector<double> training_costs(const RunRecord& run, std::vector<double> copied) {
  std::vector<double> costs = std::move(copied);
  while (costs.size() < run.levels.size()) {
    costs.push_back(cost_of_level(run, std::ssize(costs), costs));
  }
  return costs;
}

}  // namespace coppice::app
