#include "apps/train/freezing.h"

#include <algorithm>

#include "apps/cli/settings.h"
#include "base/text.h"
#include "dist/ddp/sync_batch_norm.h"
#include "nn/layers.h"
#include "nn/prune/prune.h"

namespace coppice::app {

bool is_frozen(const TrainingOptions& options, const std::string& parameter_name) {
  return std::ranges::any_of(names_in(options.freeze), [&](const std::string& pattern) {
    return nn::name_matches(pattern, parameter_name);
  });
}

std::vector<nn::Parameter> frozen_parameters(const TrainingOptions& options,
                                             const nn::Module& model) {
  std::vector<nn::Parameter> frozen;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (is_frozen(options, name) && std::ranges::count(frozen, parameter) == 0)
      frozen.push_back(parameter);
  }
  return frozen;
}

NamedTensors frozen_state(const TrainingOptions& options, const nn::Module& model) {
  NamedTensors state = model.buffers();
  std::erase_if(state, [&](const auto& entry) {
    return !is_frozen(options, entry.first.substr(0, entry.first.rfind('.') + 1) + "weight");
  });
  for (const nn::Parameter& parameter : frozen_parameters(options, model))
    state[parameter.name()] = parameter.value();
  return state;
}

void hold_frozen_norms(const TrainingOptions& options, nn::Module& model) {
  if (options.freeze.empty()) return;
  for (nn::BatchNorm* norm : dist::batch_norms_of(model)) {
    if (is_frozen(options, norm->parameters().front().name())) norm->eval();
  }
}

void check_freezing(const Options& options, const Workload& task) {
  if (options.freeze.empty()) return;
  const std::unique_ptr<nn::Module> model = task.model_with(task.first_channels);
  std::vector<std::string> names;
  std::vector<std::string> layers;
  for (const auto& [name, parameter] : model->named_parameters()) {
    names.push_back(name);
    layers.insert(layers.end(), {name.substr(0, name.find('.')), name.substr(0, name.rfind('.'))});
  }
  for (const std::string& pattern : names_in(options.freeze)) {
    const auto matches = [&](const std::string& name) { return nn::name_matches(pattern, name); };
    if (std::ranges::any_of(names, matches)) continue;
    refuse_fmt("--freeze: '{}' matches no layer of {} that has parameters.{}", pattern,
               options.model, suggest(pattern, layers));
  }
  for (const nn::Parameter& parameter : frozen_parameters(options, *model))
    parameter.set_requires_grad(false);
  if (std::ranges::none_of(model->parameters(), &nn::Parameter::requires_grad)) {
    refuse_fmt("--freeze {}: leaves nothing of {} to train. Name fewer layers.", options.freeze,
               options.model);
  }
  if (options.weights.empty() || !options.branch.empty()) return;
  const LazyTensors stored = fit_of(*model, options.weights, task.head()).state.weights;
  for (const std::string& name : names) {
    if (!is_frozen(options, name) || !stored.contains(name) || stored.at(name).get) continue;
    refuse_fmt("--freeze: {} is not taken from {}, and so would stay random. Let it train.", name,
               options.weights);
  }
}

}  // namespace coppice::app
