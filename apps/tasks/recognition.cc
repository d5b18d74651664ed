#include "apps/tasks/recognition.h"

#include <algorithm>

#include "apps/run/stated_model.h"
#include "apps/run/weights.h"
#include "apps/tasks/catalog.h"
#include "base/text.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

constexpr nn::ModelSpec kImageNet = {3, 224, 224, 1000};

// How many tensors have other shapes. None, if the names differ.
std::optional<int64_t> distance(const nn::SparseState& stored, const nn::Module& model,
                                const std::string& path) {
  const Fit fit = fit_to(stored, model, {kImageNet.classes}, path);
  if (!names_side_by_side(fit, model).empty()) return {};
  return std::ranges::count_if(model.shapes(), [&](const auto& entry) {
    return fit.state.weights.at(entry.first).shape != entry.second;
  });
}

// It changes nothing if the present model fits as well, or if no one model stands out.
void choose_by_shapes(Options& options, const Extensions& extensions) {
  Runtime runtime(cpu_device());
  const nn::SparseState stored = open_weights(runtime, options.weights);
  Options trial = options;
  trial.small_stem = false;
  const auto declare = [&](const std::string& name) {
    trial.model = name;
    return declare_model(trial, kImageNet, extensions);
  };
  if (extensions.models.contains(options.model) && is_for_imagenet(options.model)) return;
  try {
    if (!is_for_imagenet(options.model) &&
        distance(stored, *declare(options.model), options.weights))
      return;
  } catch (const Error&) {
    return;  // An app's model may be for other images, and loading says what else is wrong.
  }
  // Of two that are as near, the present one.
  std::multimap<std::pair<int64_t, bool>, std::string> fitting;
  for (const std::string& name : model_names(extensions)) {
    if (!is_for_imagenet(name) || extensions.models.contains(name)) continue;
    if (const auto count = distance(stored, *declare(name), options.weights)) {
      fitting.insert({{*count, name != options.model}, name});
    }
  }
  if (!fitting.empty() && fitting.count(fitting.begin()->first) == 1)
    options.model = fitting.begin()->second;
}

StatedModel stated_model_of(const Options& options, const std::vector<std::string>& models) {
  return options.bare_weights ? StatedModel() : stated_model(options.weights, models);
}

}  // namespace

void recognize_model(Options& options, const Extensions& extensions) {
  const StatedModel stated = stated_model_of(options, model_names(extensions));
  if (!stated.model.empty()) options.model = stated.model;
  choose_by_shapes(options, extensions);
  if (stated.setting.empty() || !stated.model.empty() || extensions.models.contains(options.model))
    return;
  refuse_fmt(
      "{}: was trained with {}, which no model here follows. Use an app that has that model. To "
      "take "
      "its tensors for one of ours all the same, which may compute something else, give --model{}.",
      options.weights, stated.setting, is_for_imagenet(options.model) ? ' ' + options.model : "");
}

std::vector<std::string> notes_on_weights(const Options& options, const Workload& task) {
  std::vector<std::string> notes =
      notes_on_starting_point(*task.model_with(task.first_channels), options, task.head());
  if (!options.weights.empty() && !options.has_own_task && !options.chosen.contains("model") &&
      card_of(options).model.empty()) {
    const StatedModel stated = stated_model_of(options, {options.model});
    notes.push_back(
        "--weights: Took it for " + options.model +
        (stated.model == options.model
             ? ", since it has " + stated.setting
             : " from its shapes alone, which do not show a changed stride or activation"));
  }
  if (!task.first_channels.empty() && card_of(options).kept_channels.empty()) {
    notes.push_back("--weights: It is narrower than " + options.model +
                    ", so it counts as cut: FLOPs and sparsity are shares of the full width");
  }
  return notes;
}

}  // namespace coppice::app
