#include "apps/trainer/trainer.h"

#include <cmath>
#include <utility>

#include "apps/trainer/bad_images.h"
#include "apps/trainer/evaluation.h"
#include "apps/trainer/stop_signals.h"
#include "base/sha256.h"
#include "dist/agreement.h"
#include "nn/optim/schedule.h"
#include "nn/prune/masks.h"
#include "tensor/safetensors.h"

namespace coppice::app {

Trainer::Trainer(const Rank& rank, const Task& task, std::unique_ptr<nn::Module> model,
                 std::string recipe)
    : rank_(rank),
      options_(rank.options),
      task_(task),
      log_(rank),
      checkpointer_(rank, {.recipe = std::move(recipe),
                           .data_checksum = task.splits.checksum,
                           .rewind_step = options_.levels > 0 ? *options_.rewind_step : -1}),
      learner_(rank, std::move(model), task.spec),
      finite_check_(learner_.state()),
      train_loader_(training_loader(rank, task)),
      test_loader_(evaluation_loader(rank, task)) {
  if (options_.levels > 0) rewind_point_.emplace(learner_);
}

int Trainer::run() {
  try {
    checkpointer_.load([&](const Checkpoint& checkpoint) { resume(checkpoint); });
  } catch (const Stop& stop) {
    return stop.signal;  // There is nothing new to save.
  }
  log_.resume(state_);
  try {
    train_levels();
  } catch (const Stop& stop) {
    save_checkpoint();
    log_.stopped(state_.at, stop.signal);
    return stop.signal;
  }
  log_.summary(state_, learner_);
  return 0;
}

void Trainer::train_levels() {
  const Balance baseline = rank_.runtime.ledger().balance();
  while (std::ssize(state_.levels) <= options_.levels) {
    if (state_.level_is_done()) prune_and_rewind();
    train_level();
    log_.ledger(state_.at.level, baseline, rank_.runtime.ledger().balance());
    save_checkpoint();
    log_.list_levels(state_.levels);
  }
}

void Trainer::prune_and_rewind() {
  const nn::Module& model = learner_.model();
  nn::prune_by_magnitude(model, options_.rate);
  dist::require_same_on_all_ranks(rank_.group, "the masks",
                                  sha256(encode_safetensors(nn::masks_of(model))));
  rewind_point_->restore();
  const int64_t step = *options_.rewind_step;
  state_.at = {state_.at.level + 1, step / train_loader_.step_count(), step};
  state_.level_began = seconds();
  log_.pruned(state_.at, model);
}

void Trainer::train_level() {
  Position& at = state_.at;
  Scores train;
  Scores test;
  for (; at.epoch < options_.epochs; ++at.epoch) {
    train_epoch();
    report_skipped_count(rank_, train_loader_, "training");
    if (at.level == 0 && at.epoch == 0) log_.warn_of_idle_norms(learner_.model());
    test = evaluate_epoch();
    train = std::exchange(state_.epoch_scores, {});
    log_.epoch(at, train, test, state_.images_per_second);
  }
  require_finite_state();
  state_.levels.push_back(log_.save_level({.level = at.level,
                                           .train_loss = train.loss(),
                                           .eval_loss = test.loss(),
                                           .top1 = test.top1(),
                                           .top5 = test.top5(),
                                           .seconds = seconds() - state_.level_began},
                                          learner_));
}

// What is left of the epoch: after a rewind or a resume, that may be less than all, or nothing.
void Trainer::train_epoch() {
  Position& at = state_.at;
  const int64_t steps_per_epoch = train_loader_.step_count();
  ProgressMeter meter(rank_.console, log_.label(at), task_.train->size(),
                      (at.step - at.epoch * steps_per_epoch) * options_.batch_size);
  start_epoch(at);
  while (const data::Batch* batch = train_loader_.next()) {
    if (rewind_point_ && at.level == 0 && at.step == options_.rewind_step) rewind_point_->save();
    const double rate = train_step(*batch, at);
    ++at.step;
    ++state_.steps;

    // Reading scores waits for the device and the other ranks, so it is done seldom.
    if (at.step % options_.log_every == 0 || at.step % steps_per_epoch == 0) {
      collect_scores();
      log_.step(at, rate, state_.unlogged);
      meter.set_detail("loss " + fixed_point(state_.unlogged.loss(), 3));
      state_.epoch_scores += std::exchange(state_.unlogged, {});
    }
    meter.advance(batch->global_size);
    state_.images_per_second = meter.images_per_second();
    between_steps();
  }
}

void Trainer::start_epoch(const Position& at) {
  const int64_t first_step = at.step - at.epoch * train_loader_.step_count();
  train_loader_.start(training_plan(options_, at.level, at.epoch, first_step));
}

double Trainer::train_step(const data::Batch& batch, const Position& at) {
  const double rate =
      nn::cosine_schedule(*options_.lr, at.step, options_.epochs * train_loader_.step_count());
  const RandomKey key = RandomKey(options_.seed).with("dropout").with(at.level).with(at.epoch);
  learner_.step({batch.tensors.at("image"), batch.tensors.at("label"), batch.global_size}, rate,
                key, batch.first_place);
  return rate;
}

// A stop abandons it, and the resumed run evaluates afresh.
Scores Trainer::evaluate_epoch() {
  ProgressMeter meter(rank_.console, log_.label(state_.at) + " eval", task_.test->size());
  const Scores scores = evaluate(rank_, learner_.model(), test_loader_,
                                 [&](const data::Batch& batch, const Variable&) {
                                   meter.advance(batch.global_size);
                                   if (const int signal = agree_on_pause(rank_.group).signal)
                                     throw Stop{signal};
                                 });
  if (!std::isfinite(scores.loss_sum)) fail_as_not_finite("the loss");
  return scores;
}

void Trainer::collect_scores() {
  state_.unlogged += learner_.collect_scores();
  if (!std::isfinite(state_.unlogged.loss_sum)) fail_as_not_finite("the loss");
}

}  // namespace coppice::app
