#include "apps/output/json_object.h"

#include <nlohmann/json.hpp>

namespace coppice::app {

using Json = nlohmann::ordered_json;

struct JsonObject::Content {
  // A path need not be UTF-8, and JSON must be.
  std::string text(int indent) const {
    return json.dump(indent, ' ', false, Json::error_handler_t::replace);
  }

  Json json = Json::object();
};

JsonObject::JsonObject() : content_(std::make_unique<Content>()) {}
JsonObject::JsonObject(JsonObject&&) noexcept = default;
JsonObject::~JsonObject() = default;

JsonObject& JsonObject::set(const std::string& key, const OptionValue& value) {
  Json& entry = content_->json[key] = nullptr;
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

}  // namespace coppice::app
