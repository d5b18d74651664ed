#include "apps/trainer/run_log.h"

#include <cmath>
#include <cstring>

#include "apps/output/manifest_reader.h"
#include "apps/report/report.h"
#include "base/file.h"
#include "base/text.h"
#include "dist/fsdp/whole_tensors.h"
#include "nn/prune/masks.h"
#include "nn/prune/zeros.h"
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
  if (options.when == "gradual") return fmt::format(" from step {}", position.step);
  if (options.when == "init") return " from the start";
  if (options.between == "reinit") return ", drawn afresh";
  if (options.between == "finetune") return ", to be fine-tuned";
  return fmt::format("{}rewound to step {}",
                     options.between == "rewind" ? ", " : ", with the learning rate ",
                     position.step);
}

}  // namespace

RunLog::RunLog(const Rank& rank, ModelCard card, std::function<WeightUses()> count_uses)
    : rank_(rank), card_(std::move(card)), count_uses_(std::move(count_uses)) {}

EventFiles& RunLog::events() {
  events_.follow(folder().path() + "/tensorboard");
  return events_;
}

int64_t RunLog::events_bytes() { return rank_.is_leader() ? events().bytes() : 0; }

std::string RunLog::label(const Position& position) const {
  const Options& options = rank_.options;
  return fmt::format("{}epoch {}/{}",
                     options.levels > 0 ? fmt::format("level {} ", position.level) : "",
                     position.epoch + 1, options.level_epochs());
}

void RunLog::step(const RunState& state, const TrainingFigures& figures) {
  if (!rank_.is_leader()) return;
  JsonObject line = metrics_line("step", state.at);
  figures.add_to(line);
  folder().add_metrics(line);
  events().add(state.steps, figures.scalars());
}

void RunLog::epoch(const RunState& state, const EpochFigures& figures) {
  if (!rank_.is_leader()) return;
  JsonObject line = metrics_line("epoch", state.at);
  figures.add_to(line);
  folder().add_metrics(line);
  events().add(state.steps, figures.scalars());
  rank_.console.print(fmt::format("{}  {}", label(state.at), figures.text()));
}

LevelResult RunLog::save_level(LevelResult result, const Learner& learner) {
  const nn::Module& model = learner.model();
  const nn::Density density = nn::density_of(model);
  result.sparsity = density.sparsity();
  result.remaining_weights = density.live;
  // Under FSDP, every rank has a part in each tensor that the leader writes.
  const auto whole = [&](const NamedTensors& state) {
    return dist::whole_tensors(state, model, rank_.group);
  };
  const auto save = [&](const char* name, const LazyTensors& tensors,
                        const SafetensorsMetadata& metadata) {
    if (rank_.is_leader()) return folder().save_in_level(result.level, name, tensors, metadata);
    write_safetensors(nullptr, tensors);
    return std::string();
  };
  const auto save_model = [&](const char* name) {
    const nn::SparseState state{whole(model.state_dict()), whole(nn::masks_of(model))};
    card_.pruned = nn::zero_runs_of(state);
    return save(name, state.weights, metadata_of(card_));
  };
  save("masks", whole(nn::masks_of(model)),
       {});  // First, so that weights are never found without them.
  result.weights_sha256 = save_model("model");
  if (const nn::MovingAverage* average = learner.rule().average()) {
    average->lend_to_model([&] { result.ema_sha256 = save_model("model_ema"); });
  }
  list_layers(result.level, model);
  return result;
}

void RunLog::list_layers(int64_t level, const nn::Module& model) {
  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  const std::vector<int64_t> live = nn::live_counts(weights);
  if (!rank_.is_leader()) return;
  if (!uses_) uses_ = count_uses_();
  std::vector<LayerResult> layers;
  for (size_t i = 0; i < weights.size(); ++i) {
    const std::string& name = weights[i].name();
    layers.push_back({name, weights[i].shape().count(), live[i], (*uses_)[name]});
  }
  folder().list_layers(level, layers);
}

void RunLog::adopt_levels(const RunFolder& parent, int64_t last_level) const {
  if (!rank_.is_leader()) return;
  for (int64_t level = 0; level <= last_level; ++level) folder().copy_level(parent, level);
  rank_.console.print(fmt::format("Branching after level {} of {}", last_level, parent.path()));
}

void RunLog::list_levels(const std::vector<LevelResult>& levels) const {
  if (rank_.is_leader()) folder().list_levels(levels);
}

void RunLog::pruned(const RunState& state, const nn::Module& model) {
  const nn::Density density = nn::density_of(model);
  if (!rank_.is_leader()) return;
  const Position& position = state.at;
  events().add(state.steps, {{"pruning/sparsity", density.sparsity()}});
  rank_.console.print(fmt::format("level {} keeps {} of {} weights{}", position.level,
                                  with_commas(density.live), with_commas(density.total),
                                  restart_text(rank_.options, position)));
  if (!density.emptied.empty()) {
    rank_.console.print(fmt::format("No weight is left in {}, but other paths lead to the output.",
                                    join(density.emptied, ", ")));
  }
}

void RunLog::ledger(int64_t level, const Balance& baseline, const Balance& now) const {
  if (!rank_.is_leader()) return;
  const bool is_level = now.without_caches() == baseline.without_caches();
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

void RunLog::summary(const RunState& state, const Learner& learner) const {
  if (!rank_.is_leader()) return;
  std::vector<std::vector<std::string>> rows = {{"level", "sparsity", "weights", "train loss",
                                                 "eval loss", "top-1", "top-5", "time", "sha256"}};
  if (rank_.options.validation) rows[0].emplace_back("validation");
  for (const LevelResult& row : state.levels) {
    rows.push_back({std::to_string(row.level), percent(row.sparsity),
                    with_commas(row.remaining_weights), fmt::format("{:.4f}", row.train_loss),
                    fmt::format("{:.4f}", row.eval_loss), percent(row.top1), percent(row.top5),
                    clock_time(row.seconds), row.weights_sha256.substr(0, 12)});
    if (rank_.options.validation) rows.back().push_back(percent(row.validation_top1));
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
                           .set("replays", learner.replays())
                           .set("seconds", state.seconds));
  if (rank_.options.capture) {
    console.print(fmt::format("Replayed {} of {} steps.", with_commas(learner.replays()),
                              with_commas(learner.steps())));
  }
  write_own_report(folder().path());
  if (state.levels.size() > 1 && rank_.options.validation) {
    console.print(summary_of({folder().path()}, rank_.options.within));
  }
  console.print(
      fmt::format("Done in {}. Results are in {}", clock_time(state.seconds), folder().path()));
}

int64_t RunLog::sync_metrics() const {
  return rank_.is_leader() ? sync_file(folder().metrics_path()) : 0;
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
  folder().list_levels(state.levels);
}

}  // namespace coppice::app
