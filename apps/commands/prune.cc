#include <filesystem>

#include "apps/commands/commands.h"
#include "apps/commands/machine.h"
#include "apps/options/recipe.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/trainer.h"
#include "apps/version.h"
#include "base/error.h"

namespace coppice::app {
namespace {

void resolve_rewind_step(Options& options, const Task& task) {
  const int64_t steps =
      options.epochs * data::Sampler(task.train->size(), {options.batch_size}).step_count();
  if (!options.rewind_step) options.rewind_step = steps / 20;
  if (options.levels > 0 && *options.rewind_step >= steps) {
    refuse_input("--rewind-step: a level has only ", steps, " steps, so there is no step ",
                 *options.rewind_step, " to rewind to. Give one from 0 to ", steps - 1, '.');
  }
}

// So that the recipe repeats the run from any folder.
Options with_absolute_paths(Options options, const Extensions& extensions) {
  const auto make_absolute = [](std::string& path) {
    if (!path.empty()) path = std::filesystem::absolute(path);
  };
  make_absolute(options.weights);
  if (!extensions.datasets.contains(options.data)) make_absolute(options.data);
  return options;
}

JsonObject object_of(const Facts& facts) {
  JsonObject object;
  for (const auto& [name, value] : facts) object.set(name, value);
  return object;
}

JsonObject manifest_of(const Options& options, const Task& task) {
  JsonObject settings;
  for (const OptionSpec& option : all_options()) {
    if (option.is_in_recipe && option.applies_to(options.command)) {
      settings.set(std::string(option.name), option.get(options));
    }
  }
  JsonObject manifest;
  manifest.set("format", kRunFolderFormat)
      .set("version", kVersion)
      .set("command", std::string(spec_of(options.command).name))
      .set("machine", object_of(machine_facts(options)))
      .set("libraries", object_of(library_facts(options)))
      .set("data", JsonObject()
                       .set("description", task.splits.description)
                       .set("checksum", task.splits.checksum)
                       .set("train_images", task.train->size())
                       .set("test_images", task.test->size())
                       .set("classes", task.spec.classes))
      .set("options", settings);
  return manifest;
}

void introduce(const Rank& rank, const Task& task) {
  const Options& options = rank.options;
  rank.console.print(concat_text(options.model, " on ", task.splits.description, ": ",
                                 with_commas(task.train->size()), " training and ",
                                 with_commas(task.test->size()), " test images in ",
                                 task.spec.classes, " classes"));
  if (!options.weights.empty()) {
    const bool has_masks = !RunFolder::masks_beside(options.weights).empty();
    rank.console.print(
        concat_text("Starting from ", options.weights, has_masks ? " and its masks" : ""));
  }
  rank.console.print(describe_job(options, rank.runtime.device().name()));
  rank.console.print("Run folder: " + options.out);
}

}  // namespace

int prune_command(const Invocation& invocation, Options options) {
  const Extensions& extensions = invocation.extensions;
  std::optional<Task> task(std::in_place, options, extensions);
  resolve_rewind_step(options, *task);
  const auto train = [&](const Rank& rank) {
    Trainer trainer(rank, *task, make_model(rank.runtime, options, task->spec, extensions));
    introduce(rank, *task);
    trainer.run();
  };
  if (!invocation.is_first_process()) return run_on_ranks(invocation, options, train);

  check_model(options, task->spec, extensions);
  const RunFolder folder = RunFolder::claim(options.out, spec_of(options.command).name);
  options.out = folder.path();
  try {
    const Options recorded = with_absolute_paths(options, extensions);
    folder.describe(recipe_text(recorded), manifest_of(recorded, *task));
    if (*options.ranks > 1) task.reset();  // A launcher has no more use for the data.
    const int status = run_on_ranks(invocation, options, train, {"--out=" + options.out});
    folder.release_if_unused();
    return status;
  } catch (...) {
    folder.release_if_unused();
    throw;
  }
}

}  // namespace coppice::app
