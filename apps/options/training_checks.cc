#include "apps/options/training_checks.h"

#include <cmath>

#include "base/error.h"

namespace coppice::app {
namespace {

void check_schedule(const Options& options, const std::vector<Setting>& flagged) {
  const std::string& scheduler = options.lr_scheduler;
  if (scheduler == "multistep" && options.lr_milestones.empty()) {
    refuse_input("--lr-scheduler multistep: needs epochs to cut at, as in --lr-milestones 80 120.");
  }
  for (const double epoch : options.lr_milestones) {
    if (epoch == std::floor(epoch)) continue;
    refuse_input("--lr-milestones: ", epoch,
                 " is not a whole number. Give epochs, such as 80 120.");
  }
  // Whoever gives these and names no scheduler has forgotten to.
  if (find_setting(flagged, "lr-scheduler") != nullptr) return;
  if (find_setting(flagged, "lr-milestones") != nullptr && scheduler != "multistep") {
    refuse_input("--lr-milestones: the schedule is ", scheduler, ". Add --lr-scheduler multistep.");
  }
  if (find_setting(flagged, "lr-step-size") != nullptr && !scheduler.starts_with("step")) {
    refuse_input("--lr-step-size: the schedule is ", scheduler, ". Add --lr-scheduler step.");
  }
}

}  // namespace

void resolve_training(Options& options, const std::vector<Setting>& flagged) {
  if (!options.lr) {
    options.lr = options.optimizer == "sgd" ? 0.1 : (options.optimizer == "adadelta" ? 1 : 1e-3);
  }
  if (!options.betas.empty() && options.betas.size() != 2) {
    refuse_input("--betas: takes two values, such as 0.9 0.999.");
  }
  check_schedule(options, flagged);
}

}  // namespace coppice::app
