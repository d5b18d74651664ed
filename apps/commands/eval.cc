#include <unistd.h>

#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/commands/commands.h"
#include "apps/job/job.h"
#include "apps/monitor/figures.h"
#include "apps/run/identity.h"
#include "apps/run/rank.h"
#include "apps/run/run_state.h"
#include "apps/tasks/classification.h"
#include "apps/tasks/predictions.h"
#include "apps/tasks/tasks.h"
#include "apps/train/sharding.h"
#include "apps/train/workload.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "data/image_source.h"

namespace coppice::app {
namespace {

std::string csv_of(const std::vector<Prediction>& rows, const data::ImageSource& images) {
  std::string text = "sample,label,prediction,confidence\n";
  for (const auto& [image, output, confidence] : rows) {
    text += fmt::format("{},{},{},{:.6f}\n", csv_path(images.name(image)), images.label(image),
                        output, confidence);
  }
  return text;
}

void evaluate_weights(const Rank& rank, const Workload& task) {
  const Options& options = rank.options;
  require_same_inputs_on_all_ranks(rank, task.inputs, task.checksum);
  const auto model = make_model(rank.runtime, options, task);
  const auto fsdp = shard_model(rank, *model);
  if (fsdp) load_starting_point(*model, options, task.head());
  introduce(rank, task, *model);
  const auto [scores, predictions] = test_model(rank, task, *model, !options.predictions.empty());
  rank.console.print(fmt::format("loss {}{}  on {} {}", decimal_text(scores.loss(), 4),
                                 metrics_text(task.metrics, scores),
                                 with_commas(std::lround(scores.samples)), task.unit));
  if (options.predictions.empty() || !rank.is_leader()) return;
  replace_file(options.predictions,
               csv_of(predictions, *dynamic_cast<const Classification&>(task).splits.test));
}

}  // namespace

int eval_command(const Invocation& invocation, Options options) {
  if (options.weights.empty()) {
    refuse_input(
        "eval: --weights is missing. Give a file, a name on the Hub, or a level such as "
        "RUN/levels/00.");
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
