#include "apps/commands/introduction.h"

#include <algorithm>

#include "apps/commands/machine.h"
#include "base/text.h"
#include "nn/prune/masks.h"

namespace coppice::app {
namespace {

std::string list_of(const std::vector<double>& numbers) {
  std::vector<std::string> words(numbers.size());
  std::ranges::transform(numbers, words.begin(), shortest_decimal);
  return join(words, " ");
}

std::string model_text(const Options& options, const nn::Module& model) {
  const auto parameters = model.named_parameters();
  const auto stem = parameters.find("conv1.weight");
  const bool has_large_stem = options.model.starts_with("resnet") && stem != parameters.end() &&
                              stem->second.shape().rank() == 4 && stem->second.shape()[2] == 7;
  return options.model +
         (options.small_stem ? " (3x3 stem)" : (has_large_stem ? " (7x7 stem)" : ""));
}

void print_classes(const Rank& rank, const Task& task) {
  constexpr size_t kMostShown = 6;
  std::vector<std::string> names = task.splits.class_names;
  if (names.size() > kMostShown) {
    names.resize(kMostShown - 1);
    names.insert(names.end(), {"...", task.splits.class_names.back()});
  }
  rank.console.print("Classes: " + (names.empty() ? fmt::format("0 to {}", task.spec.classes - 1)
                                                  : join(names, ", ")));
}

std::string evaluation_text(const Options& options, const Task& task) {
  const data::ImageShape shape = task.test->shape();
  const std::string framing =
      options.val_resize_size
          ? fmt::format(" from {}{}, {}", *options.val_resize_size,
                        options.squash ? " each way" : "", options.interpolation)
          : "";
  return fmt::format("evaluated at {}x{}{}; mean {}, std {}", shape.height, shape.width, framing,
                     list_of(options.mean), list_of(options.std));
}

std::string augmentation_text(const Options& options) {
  std::vector<std::string> steps = {options.augment};
  if (options.auto_augment != "none") steps.push_back(options.auto_augment);
  if (options.random_erase > 0) steps.emplace_back("erasing");
  if (options.mixup_alpha > 0) steps.emplace_back("mixup");
  if (options.cutmix_alpha > 0) steps.emplace_back("cutmix");
  if (options.ra_sampler) steps.emplace_back("repeats");
  if (steps.size() > 1) std::erase(steps, "none");
  return join(steps, " + ");
}

std::string schedule_text(const Options& options) {
  std::string text = fmt::format("{}{}{}, lr {}, {} schedule", options.level_epochs(),
                                 options.level_epochs() == 1 ? " epoch of " : " epochs of ",
                                 options.optimizer, *options.lr, options.lr_scheduler);
  if (options.lr_warmup_epochs > 0) {
    text += fmt::format(" after {} of warm-up", options.lr_warmup_epochs);
  }
  text += fmt::format(", weight decay {}", options.weight_decay);
  if (options.levels == 0) return text;
  return fmt::format("{}; pruning by {} to level {}, with {} between", text, options.criterion,
                     options.levels, options.between);
}

void print_weights(const Rank& rank, const Task& task, const nn::Module& model, const char* verb) {
  const Options& options = rank.options;
  const nn::Density density = nn::density_of(model);
  if (!options.weights.empty()) {
    const std::string& source = task.first_card.source;
    rank.console.print(fmt::format(
        "{} {}{}", verb, options.weights,
        source.empty() ? ", which does not say how it was trained"
                       : (source == options.weights ? ", as its card describes it"
                                                    : ", as " + source + " describes it")));
  }
  if (options.has_new_head) rank.console.print("Fine-tuning: " + task.new_head);
  if (density.live == density.total) return;
  rank.console.print(fmt::format("{} of {} weights are pruned, and stay so",
                                 with_commas(density.total - density.live),
                                 with_commas(density.total)));
}

}  // namespace

void introduce_run(const Rank& rank, const Task& task, const nn::Module& model) {
  const Options& options = rank.options;
  Console& console = rank.console;
  console.print(fmt::format("{} on {}: {} training and {} test images in {} classes",
                            model_text(options, model), task.splits.description,
                            with_commas(task.train->size()), with_commas(task.test->size()),
                            task.spec.classes));
  if (task.validation) {
    console.print(with_commas(task.validation->size()) + " more are kept for validation");
  }
  print_classes(rank, task);
  console.print(fmt::format("Images: trained at {}x{}, augment {}; {}", task.spec.height,
                            task.spec.width, augmentation_text(options),
                            evaluation_text(options, task)));
  console.print("Training: " + schedule_text(options));
  print_weights(rank, task, model, "Starting from");
  console.print(describe_job(options, rank.runtime.device().name()));
  console.print("Run folder: " + options.out);
}

void introduce_evaluation(const Rank& rank, const Task& task, const nn::Module& model) {
  rank.console.print(
      fmt::format("Evaluating {} on {}", model_text(rank.options, model), task.splits.description));
  print_classes(rank, task);
  rank.console.print("Images: " + evaluation_text(rank.options, task));
  print_weights(rank, task, model, "Weights from");
}

}  // namespace coppice::app
