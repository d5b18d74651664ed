#include <unistd.h>

#include <cmath>

#include "apps/cli/console.h"
#include "apps/commands/commands.h"
#include "apps/run/identity.h"
#include "apps/run/tables.h"
#include "apps/tasks/classification.h"
#include "apps/tasks/images.h"
#include "apps/tasks/predictions.h"
#include "apps/tasks/recognition.h"
#include "apps/tasks/saved_classifier.h"
#include "base/file.h"
#include "base/text.h"
#include "data/formats/loose_images.h"

namespace coppice::app {
namespace {

void predict(const Rank& rank, const Workload& task, const data::ImageSource& images) {
  const Options& options = rank.options;
  require_same_inputs_on_all_ranks(rank, digests_of_inputs(options));
  const auto model = make_model(rank.runtime, options, task);
  const std::vector<std::string>& names = task.card.class_names;
  std::string csv = "sample,prediction,confidence\n";
  for (const auto& [image, output, confidence] : test_model(rank, task, *model, true).predictions) {
    if (!std::isfinite(confidence)) {
      fail_fmt("{}: the model's outputs are not finite. Check --weights.", images.name(image));
    }
    const std::string name = names.empty() ? fmt::to_string(output) : names[output];
    rank.console.print(fmt::format("{}  {}  {}", images.name(image), name, percent(confidence)));
    csv += fmt::format("{},{},{:.6f}\n", csv_path(images.name(image)), csv_text(name), confidence);
  }
  if (rank.is_leader() && !options.predictions.empty()) replace_file(options.predictions, csv);
}

}  // namespace

int predict_command(const Invocation& invocation, const std::vector<std::string>& paths,
                    Options options) {
  if (options.weights.empty() || paths.empty()) {
    refuse_input(
        "predict: needs --weights, and images or their folders, as in: predict cat.jpg more-photos "
        "--weights runs/sweep/levels/05");
  }
  SavedClassifier saved(options, invocation.extensions);
  if (saved.task.head().classes == 1) {
    refuse_fmt(
        "{}: has one output, and 'predict' chooses among several. Export it to ONNX, and apply the "
        "sigmoid there.",
        options.weights);
  }
  const auto images = data::open_loose_images(paths, saved.read);
  saved.task.test = std::make_shared<data::ImageDataset>(images, evaluation_images(options));
  // Whoever launched the job, one process checks.
  if (invocation.is_first_process() || invocation.membership->rank == 0) {
    if (!options.predictions.empty()) check_predictions_path(options.predictions);
    // Not among the results, which a script may read.
    Console console(STDERR_FILENO);
    for (const std::string& note : notes_on_weights(options, saved.task)) console.print(note);
    console.print(fmt::format("{}, {}.{}", options.model, evaluation_text(options, saved.input),
                              saved.task.card.class_names.empty()
                                  ? " Its classes are numbered: --classes FILE names them."
                                  : ""));
  }
  return run_on_ranks(invocation, options,
                      [&](const Rank& rank) { predict(rank, saved.task, *images); });
}

}  // namespace coppice::app
