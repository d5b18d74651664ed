#include "apps/tasks/catalog.h"

#include <algorithm>

#include "apps/cli/settings.h"
#include "apps/run/model_card.h"
#include "apps/run/weights.h"
#include "base/text.h"
#include "nn/models/models.h"
#include "nn/prune/masks.h"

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

// What does not fit is left for check_model() to explain.
void fit_to_file(nn::ModelSpec& spec, const nn::Module& model, const std::string& path) {
  const nn::Shapes stored = shapes_in(model, path);
  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  for (const auto& [name, weight] : model.named_parameters()) {
    const auto found = stored.find(name);
    if (!weight.is_prunable() || found == stored.end()) continue;
    const Shape& shape = found->second;
    if (shape.rank() != weight.shape().rank() || shape.rank() < 2 || shape.count() == 0) continue;
    if (weight == weights.back()) spec.classes = shape[0];
    if (weight == weights.front() && spec.channels * shape[1] % weight.shape()[1] == 0) {
      spec.channels = spec.channels * shape[1] / weight.shape()[1];
    }
  }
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
    refuse_fmt(
        "--model: there is no '{}' among {}.{}", name, join(names, ", "),
        options.earlier_run.empty() ? suggest(name, names) : " Use the app that made the run.");
  }
  if (options.small_stem) return with_small_stem(name, spec);
  std::unique_ptr<nn::Module> model = models.at(name)(spec);
  if (!model) fail_fmt("--model {}: its factory returned no model", name);
  return model;
}

bool is_for_imagenet(const std::string& model) {
  const auto is_named = [&](int depth) {
    return model == fmt::format("resnet{}", depth) &&
           nn::resnet_config(depth).family == nn::ResNetConfig::Family::kImageNet;
  };
  return (model.starts_with("vit_") && model != "vit_mini_4") ||
         std::ranges::any_of(nn::kResNetDepths, is_named);
}

nn::ModelSpec spec_without_data(const Options& options, data::ImageSize size,
                                const Extensions& extensions) {
  nn::ModelSpec spec{3, size.height, size.width, is_for_imagenet(options.model) ? 1000 : 10};
  if (const ModelCard card = card_of(options); card.channels > 0) spec.channels = card.channels;
  if (const std::string& path = options.weights.empty() ? options.masks : options.weights;
      !path.empty()) {
    fit_to_file(spec, *declare_model(options, spec, extensions), path);
  }
  return spec;
}

std::vector<std::string> model_names(const Extensions& extensions) {
  std::vector<std::string> names;
  for (const auto& [name, factory] : all_models(extensions)) names.push_back(name);
  return names;
}

}  // namespace coppice::app
