#include "apps/trainer/run_log.h"

#include <cmath>
#include <cstring>

#include "apps/report/report.h"
#include "base/file.h"
#include "base/text.h"
#include "dist/fsdp/whole_tensors.h"
#include "nn/prune/masks.h"
#include "tensor/lazy_safetensors.h"

namespace coppice::app {
namespace {

JsonObject metrics_line(const char* kind, const Position& position) {
  JsonObject line;
  line.set("kind", kind).set("level", position.level);
  line.set("epoch", position.epoch).set("step", position.step);
  return line;
}

std::string restart_text(const Options& options, const Position& position) {
  if (options.when == "gradual") return concat_text(" from step ", position.step);
  if (options.when == "init") return " from the start";
  if (options.between == "reinit") return ", drawn afresh";
  if (options.between == "finetune") return ", to be fine-tuned";
  return concat_text(options.between == "rewind" ? ", " : ", with the learning rate ",
                     "rewound to step ", position.step);
}

}  // namespace

RunLog::RunLog(const Rank& rank, std::function<WeightUses()> count_uses)
    : rank_(rank), count_uses_(std::move(count_uses)) {
  if (!rank.is_leader()) return;
  folder_.emplace(rank.options.out);
  events_.emplace(folder_->path() + "/tensorboard");
  rank.console.keep_log(folder_->log_path());
}

std::string RunLog::label(const Position& position) const {
  const Options& options = rank_.options;
  return concat_text(options.levels > 0 ? concat_text("level ", position.level, ' ') : "", "epoch ",
                     position.epoch + 1, '/', options.level_epochs());
}

void RunLog::step(const RunState& state, const TrainingFigures& figures) {
  if (!folder_ || !events_) return;
  JsonObject line = metrics_line("step", state.at);
  figures.add_to(line);
  folder_->add_metrics(line);
  events_->add(state.steps, figures.scalars());
}

void RunLog::epoch(const RunState& state, const EpochFigures& figures) {
  if (!folder_ || !events_) return;
  JsonObject line = metrics_line("epoch", state.at);
  figures.add_to(line);
  folder_->add_metrics(line);
  events_->add(state.steps, figures.scalars());
  rank_.console.print(concat_text(label(state.at), "  ", figures.text()));
}

LevelResult RunLog::save_level(LevelResult result, const Learner& learner) {
  const nn::Module& model = learner.model();
  const nn::Density density = nn::density_of(model);
  result.sparsity = density.sparsity();
  result.remaining_weights = density.live;
  // Under FSDP, every rank has a part in each tensor that the leader writes.
  const auto save = [&](const char* name, const NamedTensors& state) {
    const LazyTensors tensors = dist::whole_tensors(state, model, rank_.group);
    if (folder_) return folder_->save_in_level(result.level, name, tensors);
    write_safetensors(nullptr, tensors);
    return std::string();
  };
  save("masks", nn::masks_of(model));  // First, so that weights are never found without them.
  result.weights_sha256 = save("model", model.state_dict());
  if (const nn::MovingAverage* average = learner.rule().average()) {
    average->lend_to_model([&] { save("model_ema", model.state_dict()); });
  }
  list_layers(result.level, model);
  return result;
}

void RunLog::list_layers(int64_t level, const nn::Module& model) {
  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  const std::vector<int64_t> live = nn::live_counts(weights);
  if (!folder_) return;
  if (!uses_) uses_ = count_uses_();
  std::vector<LayerResult> layers;
  for (size_t i = 0; i < weights.size(); ++i) {
    const std::string& name = weights[i].name();
    layers.push_back({name, weights[i].shape().count(), live[i], (*uses_)[name]});
  }
  folder_->list_layers(level, layers);
}

void RunLog::adopt_levels(const RunFolder& parent, int64_t last_level) const {
  if (!folder_) return;
  for (int64_t level = 0; level <= last_level; ++level) folder_->copy_level(parent, level);
  rank_.console.print(concat_text("Branching after level ", last_level, " of ", parent.path()));
}

void RunLog::list_levels(const std::vector<LevelResult>& levels) const {
  if (folder_) folder_->list_levels(levels);
}

void RunLog::pruned(const RunState& state, const nn::Module& model) {
  const nn::Density density = nn::density_of(model);
  if (!events_) return;
  const Position& position = state.at;
  events_->add(state.steps, {{"pruning/sparsity", density.sparsity()}});
  rank_.console.print(concat_text("level ", position.level, " keeps ", with_commas(density.live),
                                  " of ", with_commas(density.total), " weights",
                                  restart_text(rank_.options, position)));
  if (!density.emptied.empty()) {
    rank_.console.print("warning: no weight is left in " + join(density.emptied, ", "));
  }
}

void RunLog::ledger(int64_t level, const Balance& baseline, const Balance& now) const {
  if (!folder_) return;
  const bool is_level = now.without_caches() == baseline.without_caches();
  folder_->add_metrics(JsonObject()
                           .set("kind", "ledger")
                           .set("level", level)
                           .set("at_baseline", is_level)
                           .set("live", to_string(now)));
  if (is_level) return;
  rank_.console.print(
      concat_text("warning: level ", level, " leaves more alive than the run began ",
                  "with. Does the model keep tensors?\n  at the start: ", baseline.without_caches(),
                  "\n  now: ", now.without_caches()));
}

void RunLog::warn_of_idle_norms(const nn::Module& model) const {
  if (!folder_) return;
  constexpr std::string_view kCounter = ".num_batches_tracked";
  for (const auto& [name, buffer] : model.buffers()) {
    if (!name.ends_with(kCounter) || buffer.item() > 0) continue;
    return rank_.console.print(
        concat_text("warning: ", name.substr(0, name.size() - kCounter.size()),
                    " has had no batch with two values a channel, so no gradient passes through ",
                    "it. Use a larger batch for each rank."));
  }
}

void RunLog::summary(const RunState& state, const Learner& learner) const {
  if (!folder_) return;
  std::vector<std::vector<std::string>> rows = {{"level", "sparsity", "weights", "train loss",
                                                 "eval loss", "top-1", "top-5", "time", "sha256"}};
  if (rank_.options.validation) rows[0].emplace_back("validation");
  for (const LevelResult& row : state.levels) {
    rows.push_back({std::to_string(row.level), percent(row.sparsity),
                    with_commas(row.remaining_weights), fixed_point(row.train_loss, 4),
                    fixed_point(row.eval_loss, 4), percent(row.top1), percent(row.top5),
                    clock_time(row.seconds), row.weights_sha256.substr(0, 12)});
    if (rank_.options.validation) rows.back().push_back(percent(row.validation_top1));
  }
  Console& console = rank_.console;
  console.print('\n' + aligned_table(rows) + '\n');
  folder_->add_metrics(JsonObject()
                           .set("kind", "end")
                           .set("steps", state.steps)
                           .set("replays", learner.replays())
                           .set("seconds", state.seconds));
  if (rank_.options.capture) {
    console.print(concat_text("Replayed ", with_commas(learner.replays()), " of ",
                              with_commas(learner.steps()), " steps."));
  }
  write_own_report(folder_->path());
  if (state.levels.size() > 1 && rank_.options.validation) {
    console.print(summary_of({folder_->path()}, rank_.options.within));
  }
  console.print(
      concat_text("Done in ", clock_time(state.seconds), ". Results are in ", folder_->path()));
}

int64_t RunLog::sync_metrics() const { return folder_ ? sync_file(folder_->metrics_path()) : 0; }

void RunLog::stopped(const Position& position, int signal) const {
  rank_.console.print(concat_text("Stopped by SIG", sigabbrev_np(signal), " in ", label(position),
                                  " at step ", position.step, ", with a checkpoint."));
  if (folder_) close_quietly([&] { write_own_report(folder_->path()); });
}

void RunLog::resuming(const std::string& checkpoint, const RunState& state) const {
  rank_.console.print(concat_text(
      "Resuming from ", checkpoint, ", ",
      state.level_is_done() ? concat_text("after level ", state.at.level)
                            : concat_text("in ", label(state.at), " at step ", state.at.step)));
}

void RunLog::resume(const RunState& state) {
  if (!folder_ || !events_) return;
  events_->roll_back(state.events_bytes, state.steps);
  folder_->roll_back(state.metrics_bytes);
  folder_->list_levels(state.levels);
}

}  // namespace coppice::app
