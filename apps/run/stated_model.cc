#include "apps/run/stated_model.h"

#include <algorithm>
#include <map>

#include "apps/cli/settings.h"
#include "apps/run/weights_file.h"
#include "base/strings.h"
#include "base/text.h"
#include "nn/io/torch_file.h"

namespace coppice::app {
namespace {

using Texts = std::map<std::string, std::string>;

// Its MobileNetV3s are here so that loading them says why they differ.
Texts timm_models() {
  Texts models = {{"mobilenetv2_100", "mobilenet_v2"},
                  {"mobilenetv3_small_100", "mobilenet_v3_small"},
                  {"mobilenetv3_large_100", "mobilenet_v3_large"}};
  for (const auto& [theirs, ours] : Texts{{"tiny_patch16", "ti_16"},
                                          {"small_patch16", "s_16"},
                                          {"base_patch16", "b_16"},
                                          {"base_patch32", "b_32"},
                                          {"large_patch16", "l_16"},
                                          {"large_patch32", "l_32"}}) {
    for (const std::string& stem : {"vit_" + theirs, "deit_" + theirs})
      models[stem + "_224"] = models[stem + "_384"] = "vit_" + ours;
  }
  return models;
}

std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }

// "resnet50" for ResNet-50, timm/resnet50.a1_in1k and torchvision.models.resnet50.
std::string simplified(const std::string& given) {
  std::string name = lower_case(given.substr(given.rfind('/') + 1));
  name = name.starts_with("torchvision.") ? last_part(name) : name.substr(0, name.find('.'));
  std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return name;
}

bool makes_a_variant(const std::string& key, const std::string& value) {
  const std::string name = last_part(key);
  if (name == "gp" || name == "global_pool")
    return value != "avg" && value != "token" && value != "0";
  if (name == "output_stride") return value != "32";
  if (name == "replace_stride_with_dilation" || name == "dilated")
    return value.find('1') != value.npos;
  if (name == "bn_eps") return value != "1e-05";
  return name == "act_layer" ||
         (key.ends_with("model_kwargs." + name) && !is_harmless_argument(name));
}

// Of those with the most telling name, the nearest to the top. A SimCLR `model` has an `arch`.
const Texts::value_type* naming_setting(const Texts& settings) {
  for (const std::string name : {"arch", "architecture", "backbone", "model_name", "model"}) {
    for (const char* holder : {"", "args.", "hyper_parameters.", "hyper_parameters.args."}) {
      if (const auto found = settings.find(holder + name); found != settings.end()) return &*found;
    }
  }
  return nullptr;
}

}  // namespace

std::string model_for_timms(const std::string& architecture) {
  return timm_models().emplace(architecture, architecture).first->second;
}

bool is_harmless_argument(const std::string& name) {
  return name == "num_classes" || name == "global_pool" || name == "img_size" ||
         name == "in_chans" || name.find("drop") != name.npos;
}

StatedModel stated_model(const std::string& weights, const std::vector<std::string>& models) {
  const std::string file = file_named_by(weights);
  if (!nn::is_torch_file(file)) return {};
  const Texts settings = nn::settings_in_torch_file(file);
  for (const auto& [key, value] : settings) {
    if (makes_a_variant(key, value)) return {.setting = fmt::format("{} = {}", key, value)};
  }
  const Texts::value_type* const setting = naming_setting(settings);
  if (setting == nullptr) return {};
  const std::string text = fmt::format("{} = {}", setting->first, setting->second);
  const std::string name = simplified(setting->second);
  Texts known;
  for (const auto& [theirs, ours] : timm_models()) known[simplified(theirs)] = ours;
  for (const std::string& model : models) known[simplified(model)] = model;
  if (known.contains(name)) return {known[name], text};
  // "resnet" and "vit_small" leave it open, as do the names of timm's classes.
  const bool is_family =
      name == "visiontransformer" || name == "efficientnet" ||
      std::ranges::any_of(known, [&](const auto& entry) { return entry.first.starts_with(name); });
  return {.setting = is_family ? "" : text};
}

}  // namespace coppice::app
