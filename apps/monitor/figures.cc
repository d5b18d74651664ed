#include "apps/monitor/figures.h"

#include <cmath>
#include <fstream>
#include <span>

#include "apps/cli/console.h"
#include "apps/run/tables.h"
#include "base/text.h"

namespace coppice::app {
namespace {

std::string costs_text(const TrainingFigures& figures) {
  return fmt::format("data {:.1f} ms  peak {}", 1000 * figures.data_seconds,
                     readable_bytes(figures.peak_bytes));
}

void add_scores(Scalars& scalars, const std::string& group, std::span<const Metric> metrics,
                const Scores& scores) {
  scalars.emplace_back(group + "/loss", scores.loss());
  for (size_t i = 0; i < metrics.size(); ++i)
    scalars.emplace_back(group + '/' + metrics[i].name, scores.metric(i));
}

void add_metrics(JsonObject& line, const std::string& prefix, std::span<const Metric> metrics,
                 const Scores& scores) {
  for (size_t i = 0; i < metrics.size(); ++i) line.set(prefix + metrics[i].name, scores.metric(i));
}

}  // namespace

// getrusage() would count the memory of the program that started this one, such as a large Python.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

int64_t peak_memory(const Rank& rank) {
  // The allocator keeps what it has taken from a GPU.
  if (rank.options.uses_gpus()) return rank.runtime.ledger().balance()[Resource::kReservedBytes];
  return peak_resident_bytes();
}

std::string metrics_text(const std::vector<Metric>& metrics, const Scores& scores) {
  std::string text;
  for (size_t i = 0; i < metrics.size(); ++i)
    text += fmt::format("  {} {}", label_of(metrics[i]), metric_text(metrics[i], scores.metric(i)));
  return text;
}

std::string TrainingFigures::text(const std::vector<Metric>& metrics) const {
  return fmt::format("loss {}{}  lr {:.3g}  {}", decimal_text(scores.loss(), 3),
                     metrics_text(metrics, scores), learning_rate, costs_text(*this));
}

// Nothing timed, so that two runs of one command write the same lines.
void TrainingFigures::add_to(JsonObject& line, const std::vector<Metric>& metrics) const {
  add_metrics(line.set("lr", learning_rate).set("loss", scores.loss()), "", metrics, scores);
}

Scalars TrainingFigures::scalars(const std::vector<Metric>& metrics) const {
  Scalars all = {{"train/lr", learning_rate},
                 {"pace/images_per_second", samples_per_second},
                 {"pace/data_seconds", data_seconds},
                 {"pace/peak_bytes", static_cast<double>(peak_bytes)}};
  add_scores(all, "train", metrics, scores);
  return all;
}

std::string EpochFigures::text(const std::vector<Metric>& metrics, std::string_view unit) const {
  std::string scores = metrics_text(metrics, test);
  if (average)
    scores += metrics.empty() ? "  EMA loss " + decimal_text(average->loss(), 4)
                              : "  EMA" + metrics_text(metrics, *average).substr(1);
  if (validation) scores += "  validation " + metric_text(metrics.at(0), validation->metric(0));
  return fmt::format("train loss {}  eval loss {}{}  lr {:.3g}  {}  {}  {} left",
                     decimal_text(train.scores.loss(), 4), decimal_text(test.loss(), 4), scores,
                     train.learning_rate, rate_text(train.samples_per_second, unit),
                     costs_text(train), clock_time(seconds_left));
}

void EpochFigures::add_to(JsonObject& line, const std::vector<Metric>& metrics) const {
  const auto headline = std::span(metrics).first(metrics.empty() ? 0 : 1);
  add_metrics(line.set("train_loss", train.scores.loss()), "train_", headline, train.scores);
  add_metrics(line.set("eval_loss", test.loss()), "", metrics, test);
  line.set("eval_samples", std::lround(test.samples));
  if (average) add_metrics(line.set("ema_loss", average->loss()), "ema_", metrics, *average);
  if (validation)
    add_metrics(line.set("validation_loss", validation->loss()), "validation_", headline,
                *validation);
  line.set("images_per_second", train.samples_per_second);
}

Scalars EpochFigures::scalars(const std::vector<Metric>& metrics) const {
  Scalars all;
  add_scores(all, "eval", metrics, test);
  if (average) add_scores(all, "eval_ema", metrics, *average);
  if (validation) add_scores(all, "validation", metrics, *validation);
  return all;
}

}  // namespace coppice::app
