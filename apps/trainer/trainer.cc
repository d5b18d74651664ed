#include "apps/trainer/trainer.h"

#include <cmath>
#include <utility>

#include "apps/trainer/bad_images.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/evaluation.h"
#include "apps/trainer/stop_signals.h"
#include "dist/postmortem/notes.h"

namespace coppice::app {

Trainer::Trainer(const Rank& rank, const Task& task, const Extensions& extensions,
                 std::string recipe)
    : rank_(rank),
      options_(rank.options),
      task_(task),
      schedule_(make_schedule(
          options_, data::Sampler(task.train->size(), {options_.batch_size}).step_count())),
      log_(rank, card_of_run(options_, task),
           [&] { return count_weight_uses(options_, task, extensions); }),
      checkpointer_(rank,
                    {.recipe = std::move(recipe),
                     .data_checksum = task.splits.checksum,
                     .rewind_step = options_.keeps_rewind_point() ? *options_.rewind_step : -1,
                     .inputs = task.inputs}),
      learner_(rank, make_model(rank.runtime, options_, task.spec, extensions), task.spec),
      pruner_(rank, task, extensions, learner_, level_steps()),
      finite_check_(learner_.state()),
      train_loader_(training_loader(rank, task)),
      test_loader_(evaluation_loader(rank, task)) {
  if (options_.keeps_rewind_point()) rewind_point_.emplace(learner_);
  if (task.validation) validation_loader_ = validation_loader(rank, task);
}

int Trainer::run() {
  bool is_new = true;
  try {
    checkpointer_.load([&](const Checkpoint& checkpoint) {
      is_new = false;
      resume(checkpoint);
    });
    if (is_new && !options_.branch.empty()) branch();
  } catch (const Stop& stop) {
    return stop.signal;  // There is nothing new to save.
  }
  log_.resume(state_);
  try {
    if (is_new) pruner_.require_connection(0);
    if (is_new && options_.when == "init" && options_.sparsity > 0) {
      pruner_.prune_for(0);
      learner_.rule().apply_masks();
      log_.pruned(state_, learner_.model());
    }
    train_levels();
  } catch (const Stop& stop) {
    if (!stop.is_in_mid_pruning) save_checkpoint();
    learner_.finish_trace();
    log_.stopped(state_.at, stop.signal);
    return stop.signal;
  }
  learner_.finish_trace();
  log_.summary(state_, learner_);
  return 0;
}

void Trainer::train_levels() {
  const Balance baseline = rank_.runtime.ledger().balance();
  while (std::ssize(state_.levels) <= options_.levels) {
    if (state_.level_is_done()) begin_next_level();
    train_level();
    learner_.forget_masks();
    log_.ledger(state_.at.level, baseline, rank_.runtime.ledger().balance());
    save_checkpoint();
    log_.list_levels(state_.levels);
  }
}

void Trainer::begin_next_level() {
  const int64_t level = state_.at.level + 1;
  options_.when == "end" ? pruner_.prune_for(level) : pruner_.restore_first_masks();
  restart_training();
  if (options_.when == "init") pruner_.prune_for(level);
  learner_.rule().apply_masks();
  const int64_t step = first_step_after_pruning();
  state_.at = {level, step / schedule_.steps_per_epoch, step};
  state_.level_began = seconds();
  if (options_.when != "gradual") log_.pruned(state_, learner_.model());
}

void Trainer::restart_training() {
  if (rewind_point_) return rewind_point_->restore();
  if (options_.between == "reinit") {
    const RandomKey key = RandomKey(options_.seed).with("reinit").with(state_.at.level + 1);
    learner_.model().initialize(rank_.runtime, key.bits());
  }
  learner_.forget_history();
}

int64_t Trainer::first_step_after_pruning() const {
  return options_.between.ends_with("rewind") ? *options_.rewind_step : 0;
}

void Trainer::train_level() {
  Position& at = state_.at;
  EpochFigures last{};
  for (; at.epoch < options_.level_epochs(); ++at.epoch) {
    train_epoch();
    report_skipped_count(rank_, train_loader_, "training");
    // No test image has been read yet, and a bad one must not cost the epoch.
    if (at.level == 0 && at.epoch == 0 && options_.bad_images == "fail") save_checkpoint();
    last = evaluate_epoch();
    log_.epoch(state_, last);
  }
  dist::note_phase(rank_.runtime, dist::Phase::kSaving);
  require_finite_state();
  state_.levels.push_back(
      log_.save_level({.level = at.level,
                       .train_loss = last.train.scores.loss(),
                       .eval_loss = last.test.loss(),
                       .top1 = last.test.top1(),
                       .top5 = last.test.top5(),
                       .seconds = seconds() - state_.level_began,
                       .validation_top1 = last.validation ? last.validation->top1() : -1},
                      learner_));
}

// What is left of the epoch: after a rewind or a resume, that may be less than all, or nothing.
void Trainer::train_epoch() {
  Position& at = state_.at;
  const int64_t steps_per_epoch = train_loader_.step_count();
  ProgressMeter meter(rank_.console, log_.label(at), task_.train->size(),
                      (at.step - at.epoch * steps_per_epoch) * options_.batch_size);
  start_epoch(at);
  while (const data::Batch* batch = step_watch_.next_batch(meter, train_loader_, at)) {
    if (rewind_point_ && at.level == 0 && at.step == options_.rewind_step) rewind_point_->save();
    if (pruner_.prune_before(at)) log_.pruned(state_, learner_.model());
    train_step(*batch, at);
    ++at.step;
    ++state_.steps;
    meter.advance(batch->global_size);
    state_.images_per_second = meter.images_per_second();
    state_.data_seconds = meter.data_seconds();

    // Reading scores waits for the device and the other ranks, so it is done seldom.
    if (at.step % options_.log_every == 0 || at.step % steps_per_epoch == 0) {
      collect_scores();
      const TrainingFigures figures = figures_with(state_.unlogged);
      log_.step(state_, figures);
      meter.set_detail(figures.text());
      state_.epoch_scores += std::exchange(state_.unlogged, {});
    }
    between_steps();
  }
}

void Trainer::start_epoch(const Position& at) {
  const int64_t first_step = at.step - at.epoch * train_loader_.step_count();
  train_loader_.start(training_plan(options_, at.level, at.epoch, first_step));
}

void Trainer::train_step(const data::Batch& batch, const Position& at) {
  const RandomKey key = RandomKey(options_.seed).with("dropout").with(at.level).with(at.epoch);
  learner_.step({batch.tensors.at("image"), batch.tensors.at("label"), batch.global_size},
                rate_at(at.level, at.step), key, batch.first_place);
  if (const auto decay = average_decay_at(options_, at.step, schedule_.steps_per_epoch)) {
    learner_.rule().average()->update(*decay);
  }
}

double Trainer::rate_at(int64_t level, int64_t step) const {
  if (level > 0 && options_.between == "finetune") {
    return options_.finetune_lr.value_or(*options_.lr / 100);
  }
  return schedule_.rate_at(step % (level_steps() / options_.cycles));
}

// A stop abandons it, and the resumed run evaluates afresh.
EpochFigures Trainer::evaluate_epoch() {
  const int64_t images = task_.test->size();
  EpochFigures figures{.test = evaluate_model(" eval", test_loader_, images)};
  if (validation_loader_) {
    figures.validation =
        evaluate_model(" validation", *validation_loader_, task_.validation->size());
  }
  if (const nn::MovingAverage* average = learner_.rule().average()) {
    average->lend_to_model(
        [&] { figures.average = evaluate_model(" eval EMA", test_loader_, images); });
  }
  figures.train = figures_with(std::exchange(state_.epoch_scores, {}));
  figures.seconds_left = seconds_left();
  return figures;
}

Scores Trainer::evaluate_model(const std::string& label, data::Loader& loader, int64_t images) {
  ProgressMeter meter(rank_.console, log_.label(state_.at) + label, images);
  const Scores scores =
      evaluate(rank_, learner_.model(), loader, [&](const data::Batch& batch, const Variable&) {
        meter.advance(batch.global_size);
        if (const int signal = agree_on_pause(rank_.group).signal) throw Stop{signal};
      });
  if (!std::isfinite(scores.loss_sum)) fail_as_not_finite("the loss");
  return scores;
}

void Trainer::collect_scores() {
  state_.unlogged += learner_.collect_scores();
  if (!std::isfinite(state_.unlogged.loss_sum)) fail_as_not_finite("the loss");
}

TrainingFigures Trainer::figures_with(const Scores& scores) const {
  return {scores, rate_at(state_.at.level, state_.at.step - 1), state_.images_per_second,
          state_.data_seconds, peak_memory(rank_)};
}

// At the pace of the run so far, evaluations included.
double Trainer::seconds_left() const {
  const int64_t steps =
      level_steps() - state_.at.step +
      (options_.levels - state_.at.level) * (level_steps() - first_step_after_pruning());
  return seconds() * static_cast<double>(steps) / static_cast<double>(state_.steps);
}

}  // namespace coppice::app
