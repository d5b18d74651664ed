#include "apps/trainer/trainer.h"

#include <cmath>

#include "apps/trainer/evaluation.h"
#include "base/error.h"
#include "base/sha256.h"
#include "dist/agreement.h"
#include "nn/optim/schedule.h"
#include "nn/prune/masks.h"
#include "tensor/safetensors.h"

namespace coppice::app {

Trainer::Trainer(const Rank& rank, const Task& task, std::unique_ptr<nn::Module> model)
    : rank_(rank),
      options_(rank.options),
      task_(task),
      log_(rank),
      learner_(rank, std::move(model), task.spec),
      train_loader_(make_loader(rank, task.train)),
      test_loader_(make_loader(rank, task.test)) {
  if (options_.levels > 0) rewind_point_.emplace(learner_);
}

void Trainer::run() {
  const Stopwatch watch;
  const Balance baseline = rank_.runtime.ledger().balance();
  for (int64_t level = 0; level <= options_.levels; ++level) {
    if (level > 0) prune_and_rewind(level);
    log_.level(train_level(level, level > 0 ? *options_.rewind_step : 0), learner_);
    log_.ledger(level, baseline, rank_.runtime.ledger().balance());
  }
  log_.summary(learner_, watch.seconds());
}

void Trainer::prune_and_rewind(int64_t level) {
  const nn::Module& model = learner_.model();
  nn::prune_by_magnitude(model, options_.rate);
  dist::require_same_on_all_ranks(rank_.group, "the masks",
                                  sha256(encode_safetensors(nn::masks_of(model))));
  rewind_point_->restore();

  const nn::Density density = nn::density_of(model);
  rank_.console.print(concat_text("level ", level, " keeps ", with_commas(density.live), " of ",
                                  with_commas(density.total), " weights, rewound to step ",
                                  *options_.rewind_step));
  if (!density.emptied.empty()) {
    rank_.console.print("warning: no weight is left in " + join(density.emptied, ", "));
  }
}

LevelResult Trainer::train_level(int64_t level, int64_t first_step) {
  const Stopwatch watch;
  const int64_t steps_per_epoch = train_loader_.step_count();
  Scores train;
  Scores test;
  for (Position at{level, first_step / steps_per_epoch, first_step}; at.epoch < options_.epochs;
       ++at.epoch) {
    ProgressMeter meter(rank_.console, log_.label(at), task_.train->size(),
                        at.step % steps_per_epoch * options_.batch_size);
    train = train_epoch(at, meter);
    if (at.level == 0 && at.epoch == 0) log_.warn_of_idle_norms(learner_.model());
    test = evaluate_epoch(at);
    require_finite(test, at);
    log_.epoch(at, train, test, meter.images_per_second());
  }
  return {.level = level,
          .train_loss = train.loss(),
          .eval_loss = test.loss(),
          .top1 = test.top1(),
          .top5 = test.top5(),
          .seconds = watch.seconds()};
}

Scores Trainer::train_epoch(Position& at, ProgressMeter& meter) {
  const int64_t steps_per_epoch = train_loader_.step_count();
  const RandomKey seed(options_.seed);
  train_loader_.start({.shuffle = true,
                       .key = seed.with("data").with(at.level),
                       .epoch = at.epoch,
                       .first_step = at.step % steps_per_epoch});
  const RandomKey dropout_key = seed.with("dropout").with(at.level).with(at.epoch);
  Scores epoch_scores;
  while (const data::Batch* batch = train_loader_.next()) {
    if (rewind_point_ && at.level == 0 && at.step == options_.rewind_step) rewind_point_->save();
    const double rate =
        nn::cosine_schedule(*options_.lr, at.step, options_.epochs * steps_per_epoch);
    learner_.step({batch->tensors.at("image"), batch->tensors.at("label"), batch->global_size},
                  rate, dropout_key, batch->first_place);
    ++at.step;

    // Reading scores waits for the device and the other ranks, so it is done seldom.
    if (at.step % options_.log_every == 0 || at.step % steps_per_epoch == 0) {
      const Scores scores = learner_.collect_scores();
      require_finite(scores, at);
      log_.step(at, rate, scores);
      meter.set_detail("loss " + fixed_point(scores.loss(), 3));
      epoch_scores += scores;
    }
    meter.advance(batch->global_size);
  }
  return epoch_scores;
}

Scores Trainer::evaluate_epoch(const Position& at) {
  learner_.sync_buffers();
  ProgressMeter meter(rank_.console, log_.label(at) + " eval", task_.test->size());
  return evaluate(
      rank_, learner_.model(), test_loader_,
      [&](const data::Batch& batch, const Variable&) { meter.advance(batch.global_size); });
}

void Trainer::require_finite(const Scores& scores, const Position& at) const {
  if (std::isfinite(scores.loss())) return;
  fail(log_.label(at), ": the loss is not finite by step ", at.step,
       ". Lower --lr. Finished levels are safe in ", options_.out);
}

}  // namespace coppice::app
