#pragma once

#include <memory>
#include <string>

#include "apps/options/option_table.h"

namespace coppice::app {

// A JSON object whose keys keep their order. It keeps the JSON library to one file.
class JsonObject {
 public:
  JsonObject();
  JsonObject(JsonObject&&) noexcept;
  ~JsonObject();

  // An unset value, or a number that is not finite, becomes null.
  JsonObject& set(const std::string& key, const OptionValue& value);
  JsonObject& set(const std::string& key, const JsonObject& object);
  JsonObject& set_texts(const std::string& key, const std::vector<std::string>& texts);

  std::string one_line() const;
  std::string indented() const;

 private:
  struct Content;
  std::unique_ptr<Content> content_;
};

}  // namespace coppice::app
