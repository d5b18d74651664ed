#include "apps/train/trainer.h"

#include <algorithm>
#include <utility>

#include "apps/cli/console.h"
#include "apps/train/loaders.h"
#include "apps/train/metrics.h"
#include "apps/train/stop_signals.h"
#include "apps/train/update_rule.h"
#include "base/text.h"
#include "nn/prune/allocation.h"

namespace coppice::app {

Trainer::Trainer(const Rank& rank, const Workload& task, Learner& learner, RunState& state,
                 RunLog& log)
    : rank_(rank),
      options_(rank.options),
      task_(task),
      learner_(learner),
      state_(state),
      log_(log),
      train_loader_(training_loader(rank, task.train)),
      test_loader_(evaluation_loader(rank, task.test)),
      // NOLINTNEXTLINE(modernize-make-unique): a loader cannot be moved.
      validation_loader_(
          task.validation ? new data::Loader(evaluation_loader(rank, task.validation)) : nullptr),
      schedule_(make_schedule(options_, train_loader_.step_count())) {}

void Trainer::train_epoch(const Callbacks& callbacks) {
  Position& at = state_.at;
  ProgressMeter meter(rank_.console,
                      {.label = log_.label(at),
                       .done = (at.step - at.epoch * steps_per_epoch()) * options_.batch_size,
                       .total = task_.train->size(),
                       .unit = task_.unit});
  start_epoch(at);
  // The loader's next batch, with the wait for it timed.
  while (const data::Batch* batch = step_watch_.next_batch(meter, train_loader_, at)) {
    callbacks.before_step();
    train_step(*batch, at, callbacks);
    ++at.step;
    ++state_.steps;
    meter.advance(batch->global_size);
    state_.samples_per_second = meter.samples_per_second();
    state_.data_seconds = meter.data_seconds();
    // Reading scores waits for the device and the other ranks, so it is done seldom.
    if (at.step % options_.log_every == 0 || at.step % steps_per_epoch() == 0) {
      collect_scores();
      const TrainingFigures figures = figures_with(state_.unlogged);
      log_.step(state_, figures);
      meter.set_detail(figures.text(task_.metrics));
      state_.epoch_scores += std::exchange(state_.unlogged, {});
    }
    callbacks.after_step();
  }
  report_skipped_count(rank_, train_loader_, "training");
}

void Trainer::start_epoch(const Position& at) {
  train_loader_.start(
      training_plan(options_, at.level, at.epoch, at.step - at.epoch * steps_per_epoch()));
}

void Trainer::train_step(const data::Batch& batch, const Position& at, const Callbacks& callbacks) {
  const RandomKey key = RandomKey(options_.seed).with("dropout").with(at.level).with(at.epoch);
  const int64_t level_steps = options_.level_epochs() * steps_per_epoch();
  const bool is_exact = at.step < nn::share_of(level_steps, options_.exact_until.value_or(0));
  callbacks.take_step(
      {.update = [&] { learner_.step(batch, rate_at(at.step), key, is_exact); },
       .compute_gradients = [&] { state_.unlogged += learner_.compute_gradients(batch, key); }});
  if (const auto decay = average_decay_at(options_, at.step, steps_per_epoch())) {
    learner_.rule().update_average(*decay);
  }
  // Evaluation needs the same model on all ranks, and no level inherits another's errors.
  if ((at.step + 1) % steps_per_epoch() == 0) learner_.exchange().end_round();
  if (at.step + 1 == level_steps) learner_.exchange().reset();
}

double Trainer::rate_at(int64_t step) const {
  return held_rate_ ? *held_rate_ : schedule_.rate_at(step % (options_.epochs * steps_per_epoch()));
}

void Trainer::repeat_first_steps(int64_t steps) {
  for (Position at;; ++at.epoch) {
    start_epoch(at);
    for (; const data::Batch* batch = train_loader_.next(); ++at.step) {
      if (at.step == steps) {
        learner_.collect_scores();  // They have been counted once.
        return learner_.exchange().reset();
      }
      train_step(*batch, at, {});
      stop_if_asked(rank_.group);
    }
  }
}

// A stop abandons it, and the resumed run evaluates afresh.
EpochFigures Trainer::evaluate_epoch() {
  const std::string label = log_.label(state_.at);
  EpochFigures figures{.test = evaluate_model(label + " eval", test_loader_, *task_.test)};
  if (validation_loader_)
    figures.validation =
        evaluate_model(label + " validation", *validation_loader_, *task_.validation);
  if (const nn::MovingAverage* average = learner_.rule().average()) {
    average->lend_to_model(
        [&] { figures.average = evaluate_model(label + " eval EMA", test_loader_, *task_.test); });
  }
  for (const auto& scores : {std::optional(figures.test), figures.validation, figures.average}) {
    if (!scores || scores->has_finite_loss()) continue;
    fail_as_not_finite("the evaluation loss", "Look for NaNs in the test data, or lower --lr");
  }
  if (options_.epochs > 0) figures.train = figures_with(std::exchange(state_.epoch_scores, {}));
  return figures;
}

Scores Trainer::evaluate_cut(int64_t level) {
  return evaluate_model(fmt::format("level {} after the cut", level), test_loader_, *task_.test);
}

Scores Trainer::evaluate_model(const std::string& label, data::Loader& loader,
                               const data::Dataset& samples) {
  ProgressMeter meter(rank_.console, {.label = label, .total = samples.size(), .unit = task_.unit});
  return evaluate(rank_, task_, learner_.model(), loader, [&](const data::Batch& batch) {
    meter.advance(batch.global_size);
    stop_if_asked(rank_.group);
  });
}

void Trainer::collect_scores() {
  state_.unlogged += learner_.collect_scores();
  if (!state_.unlogged.has_finite_loss()) fail_as_not_finite("the loss");
}

TrainingFigures Trainer::figures_with(const Scores& scores) const {
  return {scores, rate_at(state_.at.step - 1), state_.samples_per_second, state_.data_seconds,
          peak_memory(rank_)};
}

void Trainer::fail_as_not_finite(const std::string& what, const char* remedy) const {
  Position at = state_.at;
  at.epoch = std::min(at.epoch, options_.level_epochs() - 1);
  fail_fmt(
      "{}: {} is not finite by step {}. {}. Finished levels and earlier checkpoints are "
      "safe in {}",
      log_.label(at), what, at.step, remedy, rank_.run_folder());
}

}  // namespace coppice::app
