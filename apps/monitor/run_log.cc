#include "apps/monitor/run_log.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/report/report.h"
#include "apps/run/json.h"
#include "apps/run/tables.h"
#include "base/file.h"
#include "base/text.h"
#include "dist/rendezvous/rendezvous.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

JsonObject metrics_line(const char* kind, const Position& position) {
  JsonObject line;
  line.set("kind", kind).set("level", position.level);
  line.set("epoch", position.epoch).set("step", position.step);
  return line;
}

}  // namespace

EventFiles& RunLog::events() {
  events_.follow(folder().path() + "/tensorboard");
  return events_;
}

std::string RunLog::label(const Position& position) const {
  const Options& options = rank_.options;
  if (options.epochs == 0) return fmt::format("level {}", position.level);
  return fmt::format("{}epoch {}/{}",
                     options.levels > 0 ? fmt::format("level {} ", position.level) : "",
                     position.epoch + 1, options.level_epochs());
}

void RunLog::step(const RunState& state, const TrainingFigures& figures) {
  if (!rank_.is_leader()) return;
  JsonObject line = metrics_line("step", state.at);
  figures.add_to(line, metrics_);
  folder().add_metrics(line);
  events().add(state.steps, figures.scalars(metrics_));
}

void RunLog::epoch(const RunState& state, const EpochFigures& figures) {
  if (!rank_.is_leader()) return;
  JsonObject line = metrics_line("epoch", state.at);
  figures.add_to(line, metrics_);
  folder().add_metrics(line);
  events().add(state.steps, figures.scalars(metrics_));
  rank_.console.print(fmt::format("{}  {}", label(state.at), figures.text(metrics_, unit_)));
}

void RunLog::scored(const Position& position, const Scores& scores) const {
  rank_.console.print(fmt::format("{}  eval loss {}{}", label(position),
                                  decimal_text(scores.loss(), 4), metrics_text(metrics_, scores)));
}

void RunLog::after_cut(const RunState& state) {
  if (std::isnan(state.score_after_cut)) return;
  events().add(state.steps, {{"pruning/score_after_cut", state.score_after_cut}});
  rank_.console.print(fmt::format("level {} after the cut  {} {}", state.at.level,
                                  label_of(headline()),
                                  metric_text(headline(), state.score_after_cut)));
}

void RunLog::pruned(const RunState& state, const nn::Density& density, const std::string& restart) {
  if (!rank_.is_leader()) return;
  events().add(state.steps, {{"pruning/sparsity", density.sparsity()}});
  rank_.console.print(fmt::format("level {} keeps {} of {} weights{}", state.at.level,
                                  with_commas(density.live), with_commas(density.total), restart));
  if (!density.emptied.empty()) {
    rank_.console.print(fmt::format("No weight is left in {}, but other paths lead to the output.",
                                    join(density.emptied, ", ")));
  }
  after_cut(state);
}

void RunLog::cut(const RunState& state, const LevelResult& size, const std::string& restart) {
  if (!rank_.is_leader()) return;
  events().add(state.steps, {{"pruning/sparsity", size.sparsity},
                             {"pruning/remaining_flops", size.remaining_flops}});
  rank_.console.print(fmt::format(
      "level {} keeps the channels for {} of the FLOPs, with {} parameters{}", state.at.level,
      percent(size.remaining_flops), with_commas(size.parameters), restart));
  after_cut(state);
}

void RunLog::regrown(RunState& state) const {
  const auto [moved, seconds] = std::exchange(state.regrowth, {});
  if (!rank_.is_leader() || seconds == 0) return;
  folder().add_metrics(
      metrics_line("regrowth", state.at).set("moved", moved).set("seconds", seconds));
  rank_.console.print(fmt::format("{}  moved {} weights in {:.2f} s", label(state.at),
                                  with_commas(moved), seconds));
}

void RunLog::list_levels(const std::vector<LevelResult>& levels) const {
  if (!rank_.is_leader()) return;
  const std::string file = folder().levels_path();
  if (!levels.empty() || is_there(file)) replace_file(file, levels_csv(levels, metrics_));
}

void RunLog::ledger(int64_t level, const Balance& baseline, const Balance& now) const {
  if (!rank_.is_leader()) return;
  Balance expected = baseline.without_caches();
  if (rank_.group.size() > dist::kMostRanksFullyConnected) {  // Its pairs connect as they need to.
    expected.counts[static_cast<int>(Resource::kDescriptors)] = now[Resource::kDescriptors];
  }
  const bool is_level = now.without_caches() == expected;
  folder().add_metrics(JsonObject()
                           .set("kind", "ledger")
                           .set("level", level)
                           .set("at_baseline", is_level)
                           .set("live", to_string(now)));
  if (is_level) return;
  rank_.console.print(
      fmt::format("warning: level {} leaves more alive than the run began with. Does the model "
                  "keep tensors?\n  at the start: {}\n  now: {}",
                  level, baseline.without_caches(), now.without_caches()));
}

void RunLog::summary(const RunState& state, int64_t steps, int64_t replays) const {
  if (!rank_.is_leader()) return;
  std::vector<std::vector<std::string>> rows = {
      {"level", "sparsity", "weights", "parameters", "FLOPs", "train loss", "eval loss"}};
  for (const Metric& metric : metrics_) rows[0].push_back(label_of(metric));
  rows[0].insert(rows[0].end(), {"speed", "time", "sha256"});
  if (rank_.options.validation) rows[0].emplace_back("validation");
  for (const LevelResult& level : state.levels) {
    std::vector<std::string> row = {
        std::to_string(level.level),
        percent(level.sparsity),
        with_commas(level.remaining_weights),
        with_commas(level.parameters),
        level.remaining_flops < 0 ? "-" : percent(level.remaining_flops),
        std::isnan(level.train_loss) ? "-" : decimal_text(level.train_loss, 4),
        decimal_text(level.eval_loss, 4)};
    for (size_t i = 0; i < metrics_.size(); ++i)
      row.push_back(metric_text(metrics_[i], level.metrics.at(i)));
    row.insert(row.end(), {speed_text(level.samples_per_second), clock_time(level.seconds),
                           level.weights_sha256.substr(0, 12)});
    if (rank_.options.validation) row.push_back(percent(level.validation_top1));
    rows.push_back(std::move(row));
  }
  Console& console = rank_.console;
  console.print('\n' + aligned_table(rows) + '\n');
  std::map<std::string, std::string> facts = manifest_texts(folder().path());
  if (const std::string& copies = facts["data.test_copies"]; !copies.empty() && copies != "0") {
    console.print(
        fmt::format("These scores are too high: at least {} of the {} test images are copies of "
                    "training images.\n",
                    copies, facts["data.test_images"]));
  }
  folder().add_metrics(JsonObject()
                           .set("kind", "end")
                           .set("steps", state.steps)
                           .set("replays", replays)
                           .set("seconds", state.seconds));
  if (rank_.options.capture) {
    console.print(
        fmt::format("Replayed {} of {} steps.", with_commas(replays), with_commas(steps)));
  }
  write_own_report(folder().path());
  if (state.levels.size() > 1 && rank_.options.validation) {
    console.print(summary_of({folder().path()}, rank_.options.within));
  }
  console.print(
      fmt::format("Done in {}. Results are in {}", clock_time(state.seconds), folder().path()));
}

void RunLog::sync(RunState& state) {
  if (!rank_.is_leader()) return;
  state.metrics_bytes = sync_file(folder().metrics_path());
  state.events_bytes = events().bytes();
}

void RunLog::stopped(const Position& position, int signal) const {
  rank_.console.print(fmt::format("Stopped by SIG{} in {} at step {}, with a checkpoint.",
                                  sigabbrev_np(signal), label(position), position.step));
  if (rank_.is_leader()) close_quietly([&] { write_own_report(folder().path()); });
}

void RunLog::resuming(const std::string& checkpoint, const RunState& state) const {
  rank_.console.print(fmt::format(
      "Resuming from {}, {}", checkpoint,
      state.level_is_done() ? fmt::format("after level {}", state.at.level)
                            : fmt::format("in {} at step {}", label(state.at), state.at.step)));
}

void RunLog::resume(const RunState& state) {
  if (!rank_.is_leader()) return;
  events().roll_back(state.events_bytes, state.steps);
  folder().roll_back(state.metrics_bytes);
  list_levels(state.levels);
}

}  // namespace coppice::app
