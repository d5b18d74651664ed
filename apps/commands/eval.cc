#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "apps/commands/commands.h"
#include "apps/commands/manifest.h"
#include "apps/commands/predictions.h"
#include "apps/output/run_folder.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/evaluation.h"
#include "apps/trainer/full_sharding.h"
#include "apps/trainer/progress_meter.h"
#include "apps/trainer/run_log.h"
#include "apps/trainer/task.h"
#include "base/error.h"
#include "base/file.h"

namespace coppice::app {
namespace {

void warn_of_other_classes(const Rank& rank, const Task& task) {
  const std::filesystem::path recipe = RunFolder::recipe_beside(rank.options.weights);
  if (recipe.empty()) return;
  const std::string warning = warning_of_other_classes(recipe.parent_path(), task);
  if (!warning.empty()) rank.console.print(warning);
}

void evaluate_weights(const Rank& rank, const Task& task, const Extensions& extensions) {
  const Options& options = rank.options;
  const auto model = make_model(rank.runtime, options, task.spec, extensions);
  const auto fsdp = shard_model(rank, *model, task.spec.classes);
  data::Loader loader = evaluation_loader(rank, task);
  std::optional<Predictions> predictions;
  if (!options.predictions.empty()) predictions.emplace(task.splits.test);
  if (!options.data.empty()) rank.console.print("Evaluating on " + task.splits.description);
  warn_of_other_classes(rank, task);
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
    if (!options.predictions.empty()) check_predictions_path(options.predictions);
  }
  return run_on_ranks(invocation, options, [&](const Rank& rank) {
    evaluate_weights(rank, task, invocation.extensions);
  });
}

}  // namespace coppice::app
