#include "apps/pruning/schedule.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "nn/prune/allocation.h"

namespace coppice::app {

std::optional<PruningSchedule::GradualCut> PruningSchedule::cut_before(const Position& at) const {
  if (!prunes_while_training(at.level)) return {};
  const int64_t first =
      std::min(nn::share_of(level_steps_, options_.gradual_from), level_steps_ - 1);
  const int64_t last =
      std::min(nn::share_of(level_steps_, options_.gradual_until), level_steps_ - 1);
  const int64_t all = options_.gradual_prunings;
  // How many of the prunings are due by a step. Where several fall on one, they are made together.
  const auto due_by = [&](int64_t step) {
    return step >= last ? all : (step <= first ? 0 : (step - first) * all / (last - first));
  };
  const int64_t due = due_by(at.step);
  if (due == due_by(at.step - 1)) return {};
  const double target = std::get<nn::Sparsity>(amount(at.level)).of_all_weights;
  const double progress = static_cast<double>(due) / static_cast<double>(all);
  return GradualCut{nn::cubic_sparsity(0, target, progress), due == all};
}

nn::Amount PruningSchedule::amount(int64_t level) const {
  if (options_.sparsity > 0) return nn::Sparsity{options_.sparsity};
  if (const int64_t place = options_.place_in_list(level); place >= 0) {
    if (!options_.sparsities.empty()) return nn::Sparsity{options_.sparsities.at(place)};
    if (!options_.thresholds.empty()) return nn::Threshold{options_.thresholds.at(place)};
  }
  if (prunes_trained_weights()) return nn::Rate{rate(level)};
  return nn::Sparsity{1 - std::pow(1 - options_.rate, level)};
}

double PruningSchedule::flops(int64_t level, double present) const {
  const int64_t place = options_.place_in_list(level);
  return place >= 0 && !options_.flops.empty() ? options_.flops.at(place)
                                               : present * (1 - rate(level));
}

double PruningSchedule::rate(int64_t level) const {
  return trains() ? options_.rate : 1 - std::pow(1 - options_.rate, level - options_.branch_level);
}

double PruningSchedule::last_density() const {
  if (options_.sparsity > 0) return 1 - options_.sparsity;
  const int64_t place = options_.place_in_list(options_.levels);
  if (!options_.sparsities.empty() && place >= 0) return 1 - options_.sparsities.at(place);
  return options_.has_list() ? 1
                             : std::pow(1 - options_.rate, options_.levels - options_.branch_level);
}

PruningSchedule::Restart PruningSchedule::restart() const {
  if (options_.keeps_rewind_point()) return Restart::kRewind;
  return options_.between == Between::kReinit ? Restart::kRedraw : Restart::kKeep;
}

bool PruningSchedule::saves_rewind_point_before(const Position& at) const {
  return restart() == Restart::kRewind && at.level == 0 && at.step == options_.rewind_step;
}

std::optional<double> PruningSchedule::constant_rate(int64_t level, double peak) const {
  if (level == 0 || options_.between != Between::kFinetune) return {};
  return options_.finetune_lr.value_or(peak / 100);
}

int64_t PruningSchedule::steps_left(const Position& at) const {
  return level_steps_ - at.step + (options_.levels - at.level) * (level_steps_ - first_step());
}

std::string PruningSchedule::restart_text(int64_t step) const {
  if (!trains()) return "";
  if (options_.when == When::kGradual) return fmt::format(" from step {}", step);
  if (options_.when == When::kInit) return " from the start";
  if (options_.between == Between::kReinit) return ", drawn afresh";
  if (options_.between == Between::kFinetune) return ", to be fine-tuned";
  return fmt::format(", {}rewound to step {}",
                     options_.between == Between::kRewind ? "" : "with the learning rate ", step);
}

}  // namespace coppice::app
