#include "apps/run/weights_file.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "apps/cli/settings.h"
#include "apps/run/hub.h"
#include "apps/run/json.h"
#include "apps/run/model_card.h"
#include "apps/run/run_folder.h"
#include "base/sha256.h"
#include "base/strings.h"
#include "base/text.h"
#include "base/text_file.h"
#include "nn/io/torch_file.h"
#include "tensor/safetensors_header.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

std::string part_named_by(const std::string& path) {
  return path.substr(std::min(file_named_by(path).size() + 1, path.size()));
}

bool is_index(const std::string& file) { return file.ends_with(".json"); }

std::set<std::string> shards_of(const std::string& index) {
  std::set<std::string> shards;
  for (const auto& [key, shard] : json_texts(read_text_file(index, kMaxManifestBytes))) {
    if (!key.starts_with("weight_map.")) continue;
    if (shard.find('/') != shard.npos || is_index(shard)) {
      refuse_fmt("{}: names {}, which is no shard beside it. Restore it.", index, shard);
    }
    shards.insert(fs::path(index).replace_filename(shard));
  }
  if (!shards.empty()) return shards;
  refuse_fmt(
      "{}: is no index of shards: not valid JSON, or without a weight_map. Name the model's "
      "folder.",
      index);
}

// It takes `part`, if that is the name of a whole dict.
StoredTensors open_checkpoint(Runtime& runtime, const std::string& file, std::string& part) {
  std::map<std::string, nn::TorchDict> dicts = nn::open_torch_file(runtime, file);
  if (dicts.empty()) {
    refuse_fmt(
        "{}: has no state dict. In Python, write one with torch.save(model.state_dict(), FILE).",
        file);
  }
  size_t most = 0;
  for (const auto& [name, dict] : dicts) most = std::max(most, dict.tensors.size());
  // A far smaller one is something else, such as the best accuracy so far.
  std::vector<std::string> models;
  for (const auto& [name, dict] : dicts) {
    if (2 * dict.tensors.size() >= most) models.push_back(name);
  }
  const bool is_named = !part.empty() && dicts.contains(part);
  const std::string chosen = is_named ? std::exchange(part, {}) : main_part(models, file);
  nn::TorchDict& dict = dicts.at(chosen);
  if (!dict.fault.empty()) refuse_fmt("{}: {}.", file, dict.fault);
  std::string note = chosen.empty() ? "" : fmt::format("Took the checkpoint's '{}'", chosen);
  std::erase(models, chosen);
  std::erase(models, "");
  if (!models.empty() && !is_named) {
    note = fmt::format("{}, and not {}. For that, give {}",
                       note.empty() ? "Took the file's own tensors" : note, first_few(models),
                       shell_quoted(file + ':' + models[0]));
  }
  return {std::move(dict.tensors), note};
}

StoredTensors open_one(Runtime& runtime, const std::string& file, std::string& part) {
  if (nn::is_torch_file(file)) return open_checkpoint(runtime, file, part);
  return {open_safetensors(runtime, file)};
}

}  // namespace

std::string locate_weights(const std::string& name) {
  if (std::error_code error; fs::is_directory(name, error)) {
    if (!RunFolder(name).holds_run()) return weights_in_folder(name);
    refuse_fmt("{}: is a whole run. Name one of its levels, such as {}.", name,
               RunFolder(name).level_path(0));
  }
  if (name.empty() || is_there(file_named_by(name))) return name;
  if (name.find("IMAGENET1K_") != name.npos || name.ends_with("DEFAULT")) {
    refuse_fmt(
        "--weights {}: is a name that only torchvision knows. Give the .pth that it downloads into "
        "~/.cache/torch/hub/checkpoints, or a name on the Hub, such as timm/resnet50.tv2_in1k.",
        name);
  }
  const std::string cached = weights_from_hub(name);
  return cached.empty() ? name : cached;
}

std::string file_named_by(const std::string& path) {
  const std::string file = path.substr(0, path.rfind(':'));
  return !is_there(path) && is_there(file) ? file : path;
}

std::vector<std::string> files_of_weights(const std::string& path) {
  std::vector<std::string> files = {file_named_by(path)};
  if (is_index(files[0])) std::ranges::copy(shards_of(files[0]), std::back_inserter(files));
  return files;
}

std::string digest_of_weights(const std::string& path) {
  std::vector<std::string> digests = files_of_weights(path);
  for (std::string& file : digests) file = digest_of(file);
  if (const std::string part = part_named_by(path); !part.empty()) digests.push_back(part);
  return digests.size() == 1 ? digests[0] : sha256(join(digests, "\n"));
}

std::string card_text_in(const std::string& path) {
  const std::string file = file_named_by(path);
  if (is_index(file)) return "";
  if (nn::is_torch_file(file)) return nn::card_in_torch_file(file);
  return parse_safetensors(file, open_file(file, INT64_MAX)).metadata[kCardKey];
}

StoredTensors open_tensors(Runtime& runtime, const std::string& path) {
  const std::string file = file_named_by(path);
  std::string part = part_named_by(path);
  StoredTensors stored;
  if (is_index(file)) {
    for (const std::string& shard : shards_of(file))
      stored.tensors.merge(open_one(runtime, shard, part).tensors);
  } else {
    stored = open_one(runtime, file, part);
  }
  if (part.empty()) return stored;
  LazyTensors within;
  for (const auto& [name, tensor] : stored.tensors) {
    const size_t at = ('.' + name).find('.' + part + '.');
    if (at != name.npos) within[name.substr(at + part.size() + 1)] = tensor;
  }
  if (within.empty()) refuse_fmt("{}: has no part '{}'. Check what follows the colon.", file, part);
  return {within, stored.note};
}

std::string main_part(std::vector<std::string> parts, const std::string& path) {
  const auto is_average = [](const std::string& part) {
    return std::ranges::any_of(std::array{"ema", "avg", "average", "swa"}, [&](const char* word) {
      return lower_case(part).find(word) != part.npos;
    });
  };
  if (!std::ranges::all_of(parts, is_average)) std::erase_if(parts, is_average);
  for (const char* usual : {"", "state_dict", "model", "model_state_dict", "model_state", "net"}) {
    if (std::ranges::count(parts, usual) > 0) return usual;
  }
  if (parts.size() == 1) return parts[0];
  refuse_fmt("{}: holds several models: {}. Name one, as in {}", path, first_few(parts),
             shell_quoted(file_named_by(path) + ':' + parts[0]));
}

std::string first_few(std::vector<std::string> names) {
  constexpr size_t kMostShown = 4;
  const size_t count = names.size();
  names.resize(std::min(count, kMostShown));
  return join(names, ", ") +
         (count > kMostShown ? fmt::format(" and {} more", count - kMostShown) : "");
}

}  // namespace coppice::app
