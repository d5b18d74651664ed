#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/cli/settings.h"
#include "apps/commands/commands.h"
#include "apps/job/job.h"
#include "apps/monitor/figures.h"
#include "apps/run/identity.h"
#include "apps/run/rank.h"
#include "apps/run/run_state.h"
#include "apps/run/tables.h"
#include "apps/tasks/classification.h"
#include "apps/tasks/tasks.h"
#include "apps/train/loaders.h"
#include "apps/train/metrics.h"
#include "apps/train/sharding.h"
#include "apps/train/workload.h"
#include "autograd/ops/ops.h"
#include "autograd/variable.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "data/image_source.h"
#include "data/loader.h"
#include "dist/collectives/process_group.h"

namespace coppice::app {
namespace {

// Each image's name, label, prediction and confidence. A rank fills in its own images and leaves
// zeros for the rest, so a sum over the ranks completes the table.
class Predictions {
 public:
  explicit Predictions(std::shared_ptr<const data::ImageSource> images);

  void add(const data::Batch& batch, const Variable& logits);
  // A collective. An image that was skipped has no row.
  std::string csv(dist::ProcessGroup& group) const;

 private:
  std::shared_ptr<const data::ImageSource> images_;
  std::vector<double> cells_;
};

constexpr std::string_view kCsvHeading = "sample,label,prediction,confidence";

enum Column { kIsScored, kPrediction, kConfidence, kColumns };

// With this guard, the path means the same.
std::string csv_path(const std::string& path) { return csv_text(path, "./"); }

Predictions::Predictions(std::shared_ptr<const data::ImageSource> images)
    : images_(std::move(images)), cells_(images_->size() * kColumns) {}

void Predictions::add(const data::Batch& batch, const Variable& logits) {
  const auto predictions = argmax(logits, 1).value().to_vector<double>();
  const auto confidences = max(softmax(logits, 1), 1).value().to_vector<double>();
  for (int64_t row = 0; row < batch.size; ++row) {
    double* const cells = &cells_[batch.indices[row] * kColumns];
    cells[kIsScored] = 1;
    cells[kPrediction] = predictions[row];
    cells[kConfidence] = confidences[row];
  }
}

std::string Predictions::csv(dist::ProcessGroup& group) const {
  const Tensor table = Tensor::from(group.runtime(), {std::ssize(cells_)}, cells_);
  group.all_reduce(table);
  const std::vector<double> all = table.to_vector<double>();
  std::string text = fmt::format("{}\n", kCsvHeading);
  for (int64_t index = 0; index < images_->size(); ++index) {
    const double* const cells = &all[index * kColumns];
    if (cells[kIsScored] == 0) continue;
    text += fmt::format("{},{},{},{:.6f}\n", csv_path(images_->name(index)), images_->label(index),
                        std::lround(cells[kPrediction]), cells[kConfidence]);
  }
  return text;
}

// Throws InputError unless the file can be written, and is new or holds predictions.
void check_predictions_path(const std::string& file) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path path = fs::absolute(file);
  const bool is_special = fs::exists(path, error) && !fs::is_regular_file(path, error);
  if (is_special || !fs::is_directory(path.parent_path(), error) ||
      access(path.parent_path().c_str(), W_OK) != 0) {
    refuse_fmt(
        "--predictions: cannot write the file {}. Give a file's name in a folder that exists and "
        "is writable.",
        file);
  }
  if (const std::string ending = lower_case(path.extension());
      ending != ".csv" && ending != ".txt" && !ending.empty()) {
    refuse_fmt("--predictions: {} would hold CSV, whatever its name says. End the name in .csv.",
               file);
  }
  std::string first_line;
  if (std::getline(std::ifstream(path), first_line) && !first_line.starts_with(kCsvHeading)) {
    refuse_fmt("--predictions: {} holds something other than predictions. Give another name.",
               file);
  }
}

void evaluate_weights(const Rank& rank, const Workload& task) {
  const Options& options = rank.options;
  require_same_inputs_on_all_ranks(rank, task.inputs, task.checksum);
  const auto model = make_model(rank.runtime, options, task);
  const auto fsdp = shard_model(rank, *model, task.head());
  data::Loader loader = evaluation_loader(rank, task.test);
  std::optional<Predictions> predictions;
  std::vector<Variable> logits;  // Of the batch's shards.
  Task scored = task;            // NOLINT(cppcoreguidelines-slicing): evaluation needs no more.
  if (!options.predictions.empty()) {
    predictions.emplace(dynamic_cast<const Classification&>(task).splits.test);
    scored.step = [&](nn::Module& module, const NamedTensors& batch) {
      return score_logits(logits.emplace_back(module(batch.at("image"))), batch.at("label"));
    };
  }
  introduce(rank, task, *model);
  ProgressMeter meter(rank.console,
                      {.label = "eval", .total = task.test->size(), .unit = task.unit});
  const Scores scores = evaluate(rank, scored, *model, loader, [&](const data::Batch& batch) {
    if (predictions && batch.size > 0) predictions->add(batch, cat(logits));
    logits.clear();
    meter.advance(batch.global_size);
  });
  rank.console.print(fmt::format("loss {}{}  on {} {}", decimal_text(scores.loss(), 4),
                                 metrics_text(task.metrics, scores),
                                 with_commas(std::lround(scores.samples)), task.unit));
  if (!predictions) return;
  const std::string csv = predictions->csv(rank.group);
  if (rank.is_leader()) replace_file(options.predictions, csv);
}

}  // namespace

int eval_command(const Invocation& invocation, Options options) {
  if (options.weights.empty()) {
    refuse_input(
        "eval: --weights is missing. Give a safetensors file, or a level such as RUN/levels/00.");
  }
  if (invocation.is_first_process() && !options.recipe.empty()) {
    Console(STDOUT_FILENO).print("Options from " + options.recipe);
  }
  const std::unique_ptr<const Workload> task = open_task(options, invocation.extensions);
  // Whoever launched the job, one process checks.
  if (invocation.is_first_process() || invocation.membership->rank == 0) {
    check_model(options, *task);
    task->check_evaluation(options);
    if (!options.predictions.empty()) check_predictions_path(options.predictions);
  }
  return run_on_ranks(invocation, options,
                      [&](const Rank& rank) { evaluate_weights(rank, *task); });
}

}  // namespace coppice::app
