#include "apps/pruning/regrower.h"

#include "apps/cli/console.h"
#include "apps/cli/settings.h"
#include "base/text.h"
#include "data/sampler.h"
#include "dist/diagnostics/flight_recorder.h"
#include "nn/prune/allocation.h"
#include "nn/prune/masks.h"
#include "nn/prune/regrowth.h"

namespace coppice::app {
namespace {

int64_t end_step_of(const PruningOptions& options, int64_t level_steps) {
  return nn::share_of(level_steps, options.regrow_until.value_or(0));
}

}  // namespace

void check_regrowth(const Options& options, const Workload& task) {
  if (!options.regrow) return;
  const int64_t steps =
      options.level_epochs() * data::Sampler(task.train->size(), {options.batch_size}).step_count();
  const int64_t end_step = end_step_of(options, steps);
  if (*options.regrow_every < end_step) return;
  refuse_fmt(
      "--regrow {}: would do nothing, since it begins at step {} and ends before step {} of {}. "
      "Give a smaller --regrow-every, or more --epochs.",
      *options.regrow, *options.regrow_every, end_step, steps);
}

Regrower::Regrower(const Rank& rank, Learner& learner, RunState& state, int64_t level_steps)
    : rank_(rank),
      options_(rank.options),
      learner_(learner),
      state_(state),
      end_step_(end_step_of(options_, level_steps)) {}

bool Regrower::is_on() const {
  return options_.regrow && (state_.at.level > 0 || options_.command == Command::kTrain);
}

bool Regrower::is_due(int64_t step) const {
  return is_on() && step > 0 && step < end_step_ && step % *options_.regrow_every == 0;
}

void Regrower::announce() const {
  if (!is_on()) return;
  if (options_.when == When::kEnd && nn::density_of(learner_.model()).sparsity() == 0) {
    refuse_fmt(
        "--regrow {}: would do nothing, since the given weights are dense. Give --sparsity and "
        "--when init.",
        *options_.regrow);
  }
  rank_.console.print(fmt::format(
      "level {} regrows {} every {} steps, a share of each layer that falls from {} to 0 at step "
      "{}",
      state_.at.level, options_.regrow == Regrow::kRigl ? "by gradient (RigL)" : "at random (SET)",
      *options_.regrow_every, percent(*options_.regrow_fraction), end_step_));
}

void Regrower::take(const Trainer::Step& step) {
  const int64_t now = state_.at.step;
  // The first update under new masks makes the sparse plans, packed buckets and captures again, so
  // it is timed too. Under RigL it comes a step later.
  const bool follows_rigl = options_.regrow == Regrow::kRigl && is_due(now - 1);
  if (!is_due(now) && !follows_rigl) return step.update();
  rank_.runtime.synchronize();
  const Stopwatch watch;
  if (follows_rigl || !regrow(step)) step.update();
  rank_.runtime.synchronize();
  state_.regrowth.seconds += watch.seconds();
}

bool Regrower::regrow(const Trainer::Step& step) {
  const Position& at = state_.at;
  learner_.exchange().end_round();  // All ranks must score the same weights.
  // Summing dense gradients frees the packed buckets that a capture uses, even if no mask changes.
  learner_.forget_masks();
  dist::note_phase(rank_.runtime, dist::Phase::kPruning);
  bool has_used_batch = false;
  const auto compute_gradients = [&] {
    step.compute_gradients();
    has_used_batch = true;
    dist::note_phase(rank_.runtime, dist::Phase::kPruning);
  };
  const RandomKey key = RandomKey(options_.seed).with("regrow").with(at.level).with(at.step);
  const double progress = static_cast<double>(at.step) / static_cast<double>(end_step_);
  state_.regrowth.moved += nn::regrow(
      *(options_.regrow == Regrow::kRigl ? nn::gradient_criterion() : nn::random_criterion()),
      {learner_.model(), key, compute_gradients},
      nn::cosine_fraction(*options_.regrow_fraction, progress), names_in(options_.exclude));
  learner_.rule().apply_masks();
  return has_used_batch;
}

}  // namespace coppice::app
