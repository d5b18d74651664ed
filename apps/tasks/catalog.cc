#include "apps/tasks/catalog.h"

#include <map>

#include "apps/cli/settings.h"
#include "apps/run/model_card.h"
#include "apps/run/weights.h"
#include "base/text.h"
#include "nn/models/models.h"
#include "nn/prune/masks.h"

namespace coppice::app {
namespace {

std::map<std::string, nn::ResNetConfig> resnets() {
  std::map<std::string, nn::ResNetConfig> configs = {
      {"wide_resnet50_2", nn::wide_resnet50_2_config()},
      {"resnext50_32x4d", nn::resnext50_32x4d_config()}};
  for (const int depth : nn::kResNetDepths) {
    configs.emplace(fmt::format("resnet{}", depth), nn::resnet_config(depth));
  }
  return configs;
}

struct BuiltIn {
  ModelFactory make;
  bool is_for_imagenet = true;
};

std::map<std::string, BuiltIn> built_in_models() {
  const auto with = [](auto make, const auto&... config) {
    return [=](const nn::ModelSpec& spec) { return make(spec, config...); };
  };
  std::map<std::string, BuiltIn> models = {
      {"lenet300", {nn::lenet300, false}},
      {"mobilenet_v2", {nn::mobilenet_v2}},
      {"mobilenet_v3_small", {nn::mobilenet_v3_small}},
      {"mobilenet_v3_large", {nn::mobilenet_v3_large}},
      {"vit_mini_4", {nn::vit_mini_4, false}},
      {"vit_ti_16", {nn::vit_ti_16}},
      {"vit_s_16", {nn::vit_s_16}},
      {"vit_b_16", {nn::vit_b_16}},
      {"vit_b_32", {nn::vit_b_32}},
      {"vit_l_16", {nn::vit_l_16}},
      {"vit_l_32", {with(nn::vit, nn::VitConfig{32, 24, 16, 1024, 4096})}},
      {"wide_resnet28_10", {with(nn::wide_resnet, 28, 10), false}}};
  for (const int depth : {16, 19}) {
    models[fmt::format("vgg{}_bn", depth)] = {with(nn::vgg_bn, nn::VggConfig{depth})};
    models[fmt::format("vgg{}_bn_cifar", depth)] = {with(nn::vgg_bn, nn::VggConfig{depth, true}),
                                                    false};
  }
  for (const auto& [name, config] : resnets()) {
    models[name] = {with(nn::resnet, config), config.family == nn::ResNetConfig::Family::kImageNet};
  }
  return models;
}

std::map<std::string, ModelFactory> all_models(const Extensions& extensions) {
  std::map<std::string, ModelFactory> models = extensions.models;
  for (const auto& [name, model] : built_in_models()) models.emplace(name, model.make);
  return models;
}

std::unique_ptr<nn::Module> with_small_stem(const std::string& name, const nn::ModelSpec& spec) {
  if (!resnets().contains(name) || !is_for_imagenet(name)) {
    refuse_fmt(
        "--small-stem: is for ImageNet's ResNets and ResNeXt, not {}. Leave it out{}.", name,
        built_in_models().contains(name + "_cifar") ? ", and give --model " + name + "_cifar" : "");
  }
  nn::ResNetConfig config = resnets().at(name);
  config.small_stem = true;
  return nn::resnet(spec, config);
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
          "{}: is of the model '{}', which this program lacks. Use the app that has it, or to take "
          "its tensors for another model's all the same, give --model one of {}.",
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
  const std::map<std::string, BuiltIn> models = built_in_models();
  return models.contains(model) ? models.at(model).is_for_imagenet : model.starts_with("vit_");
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
