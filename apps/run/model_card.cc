#include "apps/run/model_card.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "apps/run/run_folder.h"
#include "apps/run/stated_model.h"
#include "apps/run/weights_file.h"
#include "base/text.h"
#include "base/text_file.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int kCardFormat = 1;
constexpr int64_t kLongestSide = 16384;

// Every field and its key, for writing and reading alike.
template <class Card, class Visit>
void visit_fields(Card& card, const Visit& visit) {
  visit("model", card.model);
  visit("small_stem", card.small_stem);
  visit("channels", card.channels);
  visit("height", card.height);
  visit("width", card.width);
  visit("val_resize_size", card.val_resize_size);
  visit("val_crop_size", card.val_crop_size);
  visit("squash", card.squash);
  visit("interpolation", card.interpolation);
  visit("mean", card.mean);
  visit("std", card.std);
  visit("classes", card.classes);
  visit("class_names", card.class_names);
  visit("class_names_sha256", card.class_names_sha256);
  visit("published", card.is_published);
  visit("unsupported", card.unsupported);
  visit("val_fraction", card.val_fraction);
  visit("data_checksum", card.data_checksum);
  visit("name_prefix", card.names.prefix);
  visit("naming", card.names.naming);
}

std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json parsed(const std::string& text, const std::string& source) {
  constexpr int kDeepest = 16;
  return Json::parse(text, [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kDeepest) refuse_fmt("{}: is nested over {} deep. Restore it.", source, kDeepest);
    return true;
  });
}

// Null if there is no such file.
Json json_in(const fs::path& file) {
  std::error_code error;
  if (!fs::exists(file, error)) return {};
  return parsed(read_text_file(file, kMaxManifestBytes), file);
}

template <class Value>
void take(const Json& object, const char* key, Value& value) {
  if (object.contains(key) && !object[key].is_null()) object[key].get_to(value);
}

// An axis is a text of ones and zeros.
Json stored_channels(const nn::KeptChannels& kept) {
  Json stored = Json::object();
  for (const auto& [name, axes] : kept) {
    for (const std::vector<bool>& flags : axes) {
      std::string digits;
      for (const bool is_kept : flags) digits += is_kept ? '1' : '0';
      stored[name].push_back(digits);
    }
  }
  return stored;
}

nn::KeptChannels read_channels(const Json& stored) {
  nn::KeptChannels kept;
  for (const auto& [name, axes] : stored.get<std::map<std::string, std::vector<std::string>>>()) {
    for (const std::string& digits : axes) {
      std::vector<bool>& flags = kept[name].emplace_back();
      for (const char digit : digits) flags.push_back(digit == '1');
    }
  }
  return kept;
}

Json stored_fields(const ModelCard& card) {
  Json stored = Json::object();
  visit_fields(card, [&]<class Value>(const char* key, const Value& value) {
    if (value != Value()) stored[key] = value;
  });
  return stored;
}

void read_own(const Json& stored, ModelCard& card) {
  if (stored.at("format") != kCardFormat) {
    refuse_fmt(
        "{}: its model card's format is not {}, the one that this Coppice reads. Use a newer "
        "Coppice.",
        card.source, kCardFormat);
  }
  visit_fields(card, [&](const char* key, auto& value) { take(stored, key, value); });
  if (stored.contains("pruned")) stored["pruned"].get_to(card.pruned.emplace());
  if (stored.contains("kept_channels")) card.kept_channels = read_channels(stored["kept_channels"]);
}

void read_manifest(const Json& manifest, ModelCard& card) {
  const Json& options = manifest.at("options");
  take(options, "model", card.model);
  take(options, "small-stem", card.small_stem);
  take(options, "val-resize-size", card.val_resize_size);
  take(options, "val-crop-size", card.val_crop_size);
  take(options, "interpolation", card.interpolation);
  take(options, "mean", card.mean);
  take(options, "std", card.std);
  take(options, "train-crop-size", card.height);
  card.width = card.height;
  take(manifest.at("data"), "class_names_sha256", card.class_names_sha256);
}

// A level's own card leaves these out, so that its checksum is the same from a folder and its pack,
// and under whichever names its first weights came.
void read_origin(const Json& manifest, ModelCard& card) {
  take(manifest, "name_prefix", card.names.prefix);
  take(manifest, "naming", card.names.naming);
  take(manifest.at("options"), "val-fraction", card.val_fraction);
  if (card.val_fraction > 0) take(manifest.at("data"), "checksum", card.data_checksum);
}

// Notes the key if its value is none of the `usual`.
void expect(const Json& object, const char* key, const Json& usual, ModelCard& card) {
  if (!object.contains(key) || std::find(usual.begin(), usual.end(), object[key]) != usual.end()) {
    return;
  }
  card.unsupported = fmt::format("{} {}", key, text_of(object[key]));
}

std::string vit_named(int64_t width, int64_t patch) {
  const std::map<int64_t, std::string> sizes = {{192, "ti"}, {384, "s"}, {768, "b"}, {1024, "l"}};
  return sizes.contains(width) ? fmt::format("vit_{}_{}", sizes.at(width), patch) : "";
}

void read_timm(const Json& config, ModelCard& card) {
  // Its first configs were flat.
  const Json& settings = config.contains("pretrained_cfg") ? config["pretrained_cfg"] : config;
  card.model = model_for_timms(config.value("architecture", ""));
  const Json& size = settings.at("input_size");
  card.channels = size.at(0);
  card.height = size.at(1);
  card.width = size.at(2);
  card.val_crop_size = std::min(card.height, card.width);
  const double share = std::clamp(settings.value("crop_pct", 0.875), 0.1, 1.0);
  card.val_resize_size = static_cast<int64_t>(static_cast<double>(card.val_crop_size) / share);
  card.squash = settings.value("crop_mode", "center") == "squash";
  take(settings, "interpolation", card.interpolation);
  take(settings, "mean", card.mean);
  take(settings, "std", card.std);
  take(config, "label_names", card.class_names);
  take(config, "num_classes", card.classes);

  const Json pooling = Json::array({card.model.starts_with("vit_") ? "token" : "avg"});
  expect(config, "global_pool", pooling, card);
  expect(settings, "crop_mode", Json::array({"center", "squash"}), card);
  if (card.height != card.width) card.unsupported = "input_size " + text_of(size);
  const Json arguments = config.value("model_args", Json::object());
  expect(arguments, "global_pool", pooling, card);
  for (const auto& [name, value] : arguments.items()) {
    if (!is_harmless_argument(name))
      card.unsupported = fmt::format("model_args.{} {}", name, text_of(value));
  }
}

void read_transformers_model(const Json& config, ModelCard& card) {
  if (config.at("model_type") == "vit") {
    const int64_t width = config.value("hidden_size", 768);
    card.model = vit_named(width, config.value("patch_size", 16));
    expect(config, "hidden_act", Json::array({"gelu"}), card);
    if (!card.model.empty()) expect(config, "num_attention_heads", Json::array({width / 64}), card);
    // What its image processor does unless it is told otherwise.
    card.mean = card.std = {0.5};
    card.height = card.width = card.val_resize_size = card.val_crop_size =
        config.value("image_size", 224);
    card.squash = true;
  }
  if (config.at("model_type") == "resnet") {  // Its tensors tell which, but not these.
    expect(config, "hidden_act", Json::array({"relu"}), card);
    expect(config, "downsample_in_first_stage", Json::array({false}), card);
    if (config.value("layer_type", "bottleneck") == "bottleneck") {
      expect(config, "downsample_in_bottleneck", Json::array({false}), card);
    }
  }
  take(config, "num_channels", card.channels);
  if (!config.contains("id2label")) return;
  card.classes = std::ssize(config["id2label"]);
  for (size_t label = 0; label < config["id2label"].size(); ++label) {
    card.class_names.push_back(config["id2label"].at(std::to_string(label)));
  }
}

// A size is a number, {"height", "width"} or {"shortest_edge"}.
int64_t side_of(const Json& size) {
  if (size.is_number()) return size;
  return size.contains("shortest_edge") ? size["shortest_edge"] : size.at("height");
}

void read_transformers_preprocessor(const Json& settings, ModelCard& card) {
  take(settings, "image_mean", card.mean);
  take(settings, "image_std", card.std);
  if (!settings.value("do_normalize", true)) card.mean = {0}, card.std = {1};
  // Our pixels are always divided by 255.
  const double scale =
      255 * (settings.value("do_rescale", true) ? settings.value("rescale_factor", 1.0 / 255) : 1);
  for (std::vector<double>* values : {&card.mean, &card.std}) {
    for (double& value : *values) value /= std::abs(scale - 1) < 1e-6 ? 1 : scale;
  }
  const int resample = settings.value("resample", 2);  // Pillow's numbers.
  card.interpolation = resample == 0 ? "nearest" : (resample == 2 ? "bilinear" : "bicubic");
  if (!settings.contains("size")) return;
  const Json& size = settings["size"];
  card.val_resize_size = card.val_crop_size = side_of(size);
  if (double share = 0; take(settings, "crop_pct", share), share > 0.1 && share <= 1) {
    card.val_resize_size = static_cast<int64_t>(static_cast<double>(card.val_crop_size) / share);
    card.squash = false;
  } else {
    card.squash = !size.contains("shortest_edge");
    if (settings.value("do_center_crop", false)) {
      card.val_crop_size = side_of(settings.at("crop_size"));
    }
  }
  if (size.contains("width") && size["width"] != size.at("height")) {
    card.unsupported = "size " + text_of(size);
  }
  card.height = card.width = card.val_crop_size;
}

// `card.source` follows the file that is being read.
void read_published(const fs::path& folder, ModelCard& card) {
  const auto open = [&](const char* name) { return json_in(card.source = folder / name); };
  const Json config = open("config.json");
  const std::string config_file = card.source;
  if (config.contains("pretrained_cfg") ||
      (config.contains("architecture") && config.contains("input_size"))) {
    card.is_published = true;
    return read_timm(config, card);
  }
  card.is_published = config.contains("model_type");
  if (card.is_published) read_transformers_model(config, card);
  if (const Json settings = open("preprocessor_config.json"); settings.is_object()) {
    card.is_published = true;
    return read_transformers_preprocessor(settings, card);
  }
  card.source = card.is_published ? config_file : "";
}

void require_sense(const ModelCard& card) {
  const auto is_size = [](int64_t size) { return size >= 0 && size <= kLongestSide; };
  if (std::ranges::all_of(std::array{card.channels, card.height, card.width, card.val_resize_size},
                          is_size) &&
      (card.height > 0) == (card.width > 0) &&
      (card.val_crop_size > 0) == (card.val_resize_size > 0) &&
      card.val_crop_size <= card.val_resize_size &&
      std::ranges::all_of(card.std, [](double value) { return value > 0; })) {
    return;
  }
  refuse_fmt("{}: gives image sizes or a deviation that no model can have. Restore it.",
             card.source);
}

}  // namespace

SafetensorsMetadata metadata_of(const ModelCard& card) {
  Json stored = stored_fields(card);
  stored["format"] = kCardFormat;
  if (card.pruned) stored["pruned"] = *card.pruned;
  if (!card.kept_channels.empty()) stored["kept_channels"] = stored_channels(card.kept_channels);
  return {{kCardKey, text_of(stored)}};
}

std::map<std::string, std::string> texts_of(const ModelCard& card) {
  std::map<std::string, std::string> texts;
  for (const Json stored = stored_fields(card); const auto& [key, value] : stored.items()) {
    texts[key] = value.is_string() ? as_stored_name(value) : text_of(value);
  }
  return texts;
}

std::string json_of(const nn::KeptChannels& kept) { return text_of(stored_channels(kept)); }

nn::KeptChannels kept_channels_in(const std::string& json, const std::string& source) {
  try {
    return read_channels(parsed(json, source));
  } catch (const Json::exception& error) {
    refuse_fmt("{}: its list of channels cannot be read ({}). Restore the file.", source,
               error.what());
  }
}

ModelCard read_own_card(const std::string& weights) {
  const std::string text = card_text_in(weights);
  if (text.empty()) return {};
  ModelCard card{.source = weights};
  try {
    read_own(parsed(text, weights), card);
  } catch (const Json::exception& error) {
    refuse_fmt("{}: its model card cannot be read ({}). Restore the file.", weights, error.what());
  }
  require_sense(card);
  return card;
}

ModelCard read_model_card(const std::string& weights) {
  ModelCard card = read_own_card(weights);
  const bool has_own = !card.source.empty();
  const auto level = RunFolder::of_level_file(weights);
  try {
    if (level) {
      card.source = level->first.manifest_path();
      const Json manifest = json_in(card.source);
      if (!manifest.is_null() && !has_own) read_manifest(manifest, card);
      if (!manifest.is_null()) read_origin(manifest, card);
    } else if (!has_own) {
      read_published(fs::path(file_named_by(weights)).parent_path(), card);
    }
  } catch (const Json::exception& error) {
    refuse_fmt(
        "{}: its description of the model cannot be read ({}). Restore it, or give --bare-weights.",
        card.source, error.what());
  }
  if (has_own) card.source = weights;
  require_sense(card);
  return card;
}

std::vector<std::string> class_names_of_run(const std::string& run_folder) {
  const std::string file = RunFolder(run_folder).manifest_path();
  std::vector<std::string> names;
  try {
    take(json_in(file), "class_names", names);
  } catch (const Json::exception&) {
    refuse_fmt("{}: is damaged. Restore it, or remove it and resume the run to write it anew.",
               file);
  }
  return names;
}

std::string as_stored_name(const std::string& name) { return Json::parse(text_of(name)); }

}  // namespace coppice::app
