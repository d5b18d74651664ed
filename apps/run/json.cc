#include "apps/run/json.h"

#include <nlohmann/json.hpp>

#include "apps/run/run_folder.h"
#include "base/error.h"
#include "base/text.h"
#include "base/text_file.h"

namespace coppice::app {
namespace {

// Only what is written keeps its order, since finding a key in that takes linear time.
using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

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

struct JsonObject::Content {
  // A path need not be UTF-8, and JSON must be.
  std::string text(int indent) const {
    return json.dump(indent, ' ', false, Json::error_handler_t::replace);
  }

  OrderedJson json = OrderedJson::object();
};

JsonObject::JsonObject() : content_(std::make_unique<Content>()) {}
JsonObject::JsonObject(JsonObject&&) noexcept = default;
JsonObject::~JsonObject() = default;

JsonObject& JsonObject::set(const std::string& key, const OptionValue& value) {
  OrderedJson& entry = content_->json[key] = nullptr;
  const auto store = [&]<class T>(const T& given) {
    if constexpr (!std::is_same_v<T, std::monostate>) entry = given;
  };
  std::visit(store, value);
  return *this;
}

JsonObject& JsonObject::set(const std::string& key, const JsonObject& object) {
  content_->json[key] = object.content_->json;
  return *this;
}

JsonObject& JsonObject::set_texts(const std::string& key, const std::vector<std::string>& texts) {
  content_->json[key] = texts;
  return *this;
}

std::string JsonObject::one_line() const { return content_->text(-1); }

std::string JsonObject::indented() const { return content_->text(2); }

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
