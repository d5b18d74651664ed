#include "apps/output/manifest_reader.h"

#include <nlohmann/json.hpp>

#include "apps/options/text_file.h"
#include "apps/output/run_folder.h"
#include "base/error.h"
#include "base/text.h"

namespace coppice::app {
namespace {

using Json = nlohmann::json;

constexpr int kDeepest = 8;

void add_texts(const Json& object, const std::string& prefix,
               std::map<std::string, std::string>& texts) {
  for (const auto& [name, value] : object.items()) {
    if (value.is_object()) {
      add_texts(value, fmt::format("{}{}.", prefix, name), texts);
    } else if (value.is_string()) {
      texts[prefix + name] = value.get<std::string>();
    } else {
      texts[prefix + name] = value.is_null() ? "" : value.dump();
    }
  }
}

}  // namespace

std::map<std::string, std::string> json_texts(const std::string& json) {
  bool is_too_deep = false;
  const auto watch_depth = [&](int depth, Json::parse_event_t, Json&) {
    is_too_deep |= depth > kDeepest;
    return !is_too_deep;
  };
  const Json object = Json::parse(json, watch_depth, /*allow_exceptions=*/false);
  std::map<std::string, std::string> texts;
  if (object.is_object() && !is_too_deep) add_texts(object, "", texts);
  return texts;
}

std::map<std::string, std::string> manifest_texts(const std::string& run_folder) {
  try {
    return json_texts(read_text_file(run_folder + "/manifest.json", kMaxManifestBytes));
  } catch (const InputError&) {
    return {};
  }
}

void require_known_format(const std::string& run_folder) {
  std::map<std::string, std::string> texts = manifest_texts(run_folder);
  if (texts.empty() || texts["format"] == fmt::to_string(kRunFolderFormat)) return;
  refuse_fmt("{}: its format is not {}, the one that this Coppice reads. Use a newer Coppice.",
             run_folder, kRunFolderFormat);
}

}  // namespace coppice::app
