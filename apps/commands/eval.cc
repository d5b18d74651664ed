#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "apps/commands/commands.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/evaluation.h"
#include "apps/trainer/progress_meter.h"
#include "apps/trainer/run_log.h"
#include "apps/trainer/task.h"
#include "autograd/ops/ops.h"
#include "base/error.h"
#include "base/file.h"

namespace coppice::app {
namespace {

constexpr std::string_view kCsvHeading = "sample,label,prediction,confidence";

// Each sample's label, prediction and confidence. A rank fills in its own samples and leaves zeros
// for the rest, so a sum over the ranks completes the table.
class Predictions {
 public:
  explicit Predictions(int64_t samples) : cells_(samples * kColumns) {}

  void add(const data::Batch& batch, const Variable& logits) {
    const std::array<Variable, kColumns> columns = {batch.tensors.at("label"), argmax(logits, 1),
                                                    max(softmax(logits, 1), 1)};
    for (int column = 0; column < kColumns; ++column) {
      const std::vector<double> values = columns[column].value().to_vector<double>();
      for (int64_t row = 0; row < batch.size; ++row) {
        cells_[batch.indices[row] * kColumns + column] = values[row];
      }
    }
  }

  // A collective.
  std::string csv(dist::ProcessGroup& group) const {
    const Tensor table = Tensor::from(group.runtime(), {std::ssize(cells_)}, cells_);
    group.all_reduce(table);
    const std::vector<double> all = table.to_vector<double>();
    std::string text = concat_text(kCsvHeading, '\n');
    for (size_t at = 0; at < all.size(); at += kColumns) {
      text += concat_text(at / kColumns, ',', std::lround(all[at]), ',', std::lround(all[at + 1]),
                          ',', fixed_point(all[at + 2], 6), '\n');
    }
    return text;
  }

 private:
  static constexpr int kColumns = 3;
  std::vector<double> cells_;
};

void check_predictions_path(const Options& options) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path path = fs::absolute(options.predictions);
  const bool is_special = fs::exists(path, error) && !fs::is_regular_file(path, error);
  if (is_special || !fs::is_directory(path.parent_path(), error) ||
      access(path.parent_path().c_str(), W_OK) != 0) {
    refuse_input("--predictions: cannot write the file ", options.predictions,
                 ". Give a file's name in a folder that exists and is writable.");
  }
  std::string first_line;
  if (std::getline(std::ifstream(path), first_line) && !first_line.starts_with(kCsvHeading)) {
    refuse_input("--predictions: ", options.predictions,
                 " holds something other than predictions. Give another name.");
  }
}

void evaluate_weights(const Rank& rank, const Task& task, const Extensions& extensions) {
  const Options& options = rank.options;
  const auto model = make_model(rank.runtime, options, task.spec, extensions);
  data::Loader loader = evaluation_loader(rank, task);
  std::optional<Predictions> predictions;
  if (!options.predictions.empty()) predictions.emplace(task.test->size());
  ProgressMeter meter(rank.console, "eval", task.test->size());
  const Scores scores =
      evaluate(rank, *model, loader, [&](const data::Batch& batch, const Variable& logits) {
        if (predictions && batch.size > 0) predictions->add(batch, logits);
        meter.advance(batch.global_size);
      });
  rank.console.print(concat_text("loss ", fixed_point(scores.loss(), 4), "  top-1 ",
                                 percent(scores.top1()), "  top-5 ", percent(scores.top5()),
                                 "  on ", with_commas(std::lround(scores.samples)), " images"));
  if (!predictions) return;
  const std::string csv = predictions->csv(rank.group);
  if (rank.is_leader()) replace_file(options.predictions, csv);
}

}  // namespace

int eval_command(const Invocation& invocation, Options options) {
  if (options.weights.empty()) {
    refuse_input(
        "eval: --weights is missing. Give a file such as RUN/levels/00/model.safetensors.");
  }
  if (invocation.is_first_process() && !options.recipe.empty()) {
    Console(STDOUT_FILENO).print("Options from " + options.recipe);
  }
  const Task task(options, invocation.extensions);
  if (invocation.is_first_process()) {
    check_model(options, task.spec, invocation.extensions);
    check_evaluation_size(options, task, invocation.extensions);
    if (!options.predictions.empty()) check_predictions_path(options);
  }
  return run_on_ranks(invocation, options, [&](const Rank& rank) {
    evaluate_weights(rank, task, invocation.extensions);
  });
}

}  // namespace coppice::app
