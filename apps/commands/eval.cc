#include <unistd.h>

#include <cmath>

#include "apps/commands/commands.h"
#include "apps/commands/introduction.h"
#include "apps/commands/predictions.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/evaluation.h"
#include "apps/trainer/identity.h"
#include "apps/trainer/progress_meter.h"
#include "apps/trainer/run_log.h"
#include "apps/trainer/sharding.h"
#include "apps/trainer/task.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace coppice::app {
namespace {

void evaluate_weights(const Rank& rank, const Task& task, const Extensions& extensions) {
  const Options& options = rank.options;
  require_same_inputs_on_all_ranks(rank, task.inputs, task.splits.checksum);
  const auto model = make_model(rank.runtime, options, task.spec, extensions);
  const auto fsdp = shard_model(rank, *model, task.spec.classes);
  data::Loader loader = evaluation_loader(rank, task);
  std::optional<Predictions> predictions;
  if (!options.predictions.empty()) predictions.emplace(task.splits.test);
  introduce_evaluation(rank, task, *model);
  ProgressMeter meter(rank.console, "eval", task.test->size());
  const Scores scores =
      evaluate(rank, *model, loader, [&](const data::Batch& batch, const Variable& logits) {
        if (predictions && batch.size > 0) predictions->add(batch, logits);
        meter.advance(batch.global_size);
      });
  rank.console.print(fmt::format("loss {:.4f}  top-1 {}  top-5 {}  on {} images", scores.loss(),
                                 percent(scores.top1()), percent(scores.top5()),
                                 with_commas(std::lround(scores.samples))));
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
  const Task task(options, invocation.extensions);
  // Whoever launched the job, one process checks.
  if (invocation.is_first_process() || invocation.membership->rank == 0) {
    check_model(options, task.spec, invocation.extensions);
    check_evaluation_size(options, task, invocation.extensions);
    if (!options.predictions.empty()) check_predictions_path(options.predictions);
  }
  return run_on_ranks(invocation, options, [&](const Rank& rank) {
    evaluate_weights(rank, task, invocation.extensions);
  });
}

}  // namespace coppice::app
