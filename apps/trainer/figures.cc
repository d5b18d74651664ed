#include "apps/trainer/figures.h"

#include <sys/resource.h>

#include <array>
#include <cmath>

#include "apps/trainer/devices.h"
#include "base/text.h"

namespace coppice::app {
namespace {

std::string three_digits(double value) { return fmt::format("{:.3g}", value); }

std::string hits_text(const Scores& scores) {
  return fmt::format("top-1 {}  top-5 {}", percent(scores.top1()), percent(scores.top5()));
}

std::string costs_text(const TrainingFigures& figures) {
  return fmt::format("data {:.1f} ms  peak {}", 1000 * figures.data_seconds,
                     readable_bytes(figures.peak_bytes));
}

void add_scores(Scalars& scalars, const std::string& group, const Scores& scores) {
  scalars.insert(scalars.end(), {{group + "/loss", scores.loss()},
                                 {group + "/top1", scores.top1()},
                                 {group + "/top5", scores.top5()}});
}

}  // namespace

std::string percent(double fraction) { return fmt::format("{:.2f}%", 100 * fraction); }

int64_t peak_memory(const Rank& rank) {
  // The allocator keeps what it has taken from a GPU.
  if (uses_gpus(rank.options)) return rank.runtime.ledger().balance()[Resource::kReservedBytes];
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

std::string TrainingFigures::text() const {
  return fmt::format("loss {:.3f}  {}  lr {}  {}", scores.loss(), hits_text(scores),
                     three_digits(learning_rate), costs_text(*this));
}

// Nothing timed, so that two runs of one command write the same lines.
void TrainingFigures::add_to(JsonObject& line) const {
  line.set("lr", learning_rate).set("loss", scores.loss());
  line.set("top1", scores.top1()).set("top5", scores.top5());
}

Scalars TrainingFigures::scalars() const {
  Scalars all = {{"train/lr", learning_rate},
                 {"pace/images_per_second", images_per_second},
                 {"pace/data_seconds", data_seconds},
                 {"pace/peak_bytes", static_cast<double>(peak_bytes)}};
  add_scores(all, "train", scores);
  return all;
}

std::string EpochFigures::text() const {
  return fmt::format("train loss {:.4f}  eval loss {:.4f}  {}{}{}  lr {}  {}  {}  {} left",
                     train.scores.loss(), test.loss(), hits_text(test),
                     average ? "  EMA " + hits_text(*average) : "",
                     validation ? "  validation " + percent(validation->top1()) : "",
                     three_digits(train.learning_rate), image_rate(train.images_per_second),
                     costs_text(train), clock_time(seconds_left));
}

void EpochFigures::add_to(JsonObject& line) const {
  line.set("train_loss", train.scores.loss()).set("train_top1", train.scores.top1());
  line.set("eval_loss", test.loss()).set("top1", test.top1()).set("top5", test.top5());
  line.set("eval_samples", std::lround(test.samples));
  if (average) {
    line.set("ema_loss", average->loss());
    line.set("ema_top1", average->top1()).set("ema_top5", average->top5());
  }
  if (validation) {
    line.set("validation_loss", validation->loss()).set("validation_top1", validation->top1());
  }
  line.set("images_per_second", train.images_per_second);
}

Scalars EpochFigures::scalars() const {
  Scalars all;
  add_scores(all, "eval", test);
  if (average) add_scores(all, "eval_ema", *average);
  if (validation) add_scores(all, "validation", *validation);
  return all;
}

}  // namespace coppice::app
