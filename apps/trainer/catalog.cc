#include "apps/trainer/catalog.h"

#include "apps/options/settings.h"
#include "apps/trainer/identity.h"
#include "apps/trainer/weights.h"
#include "base/text.h"
#include "nn/blocks.h"
#include "nn/models/models.h"
#include "nn/prune/criteria.h"
#include "nn/rank_sum.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

std::map<std::string, ModelFactory> all_models(const Extensions& extensions) {
  std::map<std::string, ModelFactory> models = extensions.models;
  models.insert({{"lenet300", nn::lenet300},
                 {"vit_mini_4", nn::vit_mini_4},
                 {"vit_ti_16", nn::vit_ti_16},
                 {"vit_s_16", nn::vit_s_16},
                 {"vit_b_16", nn::vit_b_16},
                 {"vit_b_32", nn::vit_b_32},
                 {"vit_l_16", nn::vit_l_16}});
  for (const int depth : nn::kResNetDepths) {
    models.emplace(fmt::format("resnet{}", depth), [depth](const nn::ModelSpec& spec) {
      return nn::resnet(spec, nn::resnet_config(depth));
    });
  }
  return models;
}

std::unique_ptr<nn::Module> with_small_stem(const std::string& name, const nn::ModelSpec& spec) {
  for (const int depth : nn::kResNetDepths) {
    nn::ResNetConfig config = nn::resnet_config(depth);
    if (name != fmt::format("resnet{}", depth) ||
        config.family != nn::ResNetConfig::Family::kImageNet)
      continue;
    config.small_stem = true;
    return nn::resnet(spec, config);
  }
  refuse_fmt("--small-stem: is for resnet18, 34, 50, 101 and 152, not {}. Leave it out.", name);
}

}  // namespace

std::unique_ptr<nn::Module> declare_model(const Options& options, const nn::ModelSpec& spec,
                                          const Extensions& extensions) {
  const std::string& name = options.model;
  const std::map<std::string, ModelFactory> models = all_models(extensions);
  if (!models.contains(name)) {
    const std::vector<std::string> names = model_names(extensions);
    if (const ModelCard card = card_of(options); card.model == name) {
      refuse_fmt(
          "{}: is of the model '{}', which this program lacks. Use the app that has it, or give "
          "--model one of {}.",
          card.source, name, join(names, ", "));
    }
    refuse_fmt("--model: there is no '{}' among {}.{}", name, join(names, ", "),
               suggest(name, names));
  }
  if (options.small_stem) return with_small_stem(name, spec);
  std::unique_ptr<nn::Module> model = models.at(name)(spec);
  if (!model) fail_fmt("--model {}: its factory returned no model", name);
  return model;
}

std::vector<std::string> model_names(const Extensions& extensions) {
  std::vector<std::string> names;
  for (const auto& [name, factory] : all_models(extensions)) names.push_back(name);
  return names;
}

std::unique_ptr<nn::Module> make_model(Runtime& runtime, const Options& options,
                                       const nn::ModelSpec& spec, const Extensions& extensions) {
  std::unique_ptr<nn::Module> model = declare_model(options, spec, extensions);
  if (options.checkpoint_activations) nn::checkpoint_blocks(*model);
  if (options.uses_fsdp()) return model;
  model->initialize(runtime, options.seed);
  load_starting_point(*model, options, spec.classes);
  return model;
}

std::unique_ptr<nn::Criterion> make_criterion(const Options& options,
                                              const Extensions& extensions) {
  std::map<std::string, CriterionFactory> criteria = extensions.criteria;
  criteria.insert({{"magnitude", nn::magnitude_criterion},
                   {"lamp", nn::lamp_criterion},
                   {"random", nn::random_criterion},
                   {"snip", nn::snip_criterion},
                   {"synflow", nn::synflow_criterion}});
  if (!criteria.contains(options.criterion)) {
    std::vector<std::string> names;
    names.reserve(criteria.size());
    for (const auto& [name, factory] : criteria) names.push_back(name);
    refuse_fmt("--criterion: there is no '{}' among {}.{}", options.criterion, join(names, ", "),
               suggest(options.criterion, names));
  }
  std::unique_ptr<nn::Criterion> criterion = criteria.at(options.criterion)();
  if (!criterion) fail_fmt("--criterion {}: its factory returned no criterion", options.criterion);
  return criterion;
}

void check_model(const Options& options, const nn::ModelSpec& spec, const Extensions& extensions) {
  if (options.weights.empty() && options.masks.empty()) {
    return void(declare_model(options, spec, extensions));
  }
  require_intact(options.weights);
  require_intact(options.masks);
  Runtime runtime(cpu_device());
  const std::unique_ptr<nn::Module> model = declare_model(options, spec, extensions);
  // Empty slices take no memory, and show as well whether the file fits.
  const auto no_ranks = std::make_shared<nn::NoOtherRanks>();
  for (const nn::Parameter& parameter : model->parameters()) {
    parameter.shard({}, [] { return Variable(); }, no_ranks);
  }
  model->initialize(runtime, options.seed);
  load_starting_point(*model, options, spec.classes);
}

}  // namespace coppice::app
