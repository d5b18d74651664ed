#pragma once

#include <map>
#include <memory>
#include <string>

#include "apps/cli/option_table.h"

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

// The values of a JSON object as texts, by names such as "version" or "machine.processor". A null
// is "". Empty if the text is no object, or nests more than 8 deep.
std::map<std::string, std::string> json_texts(const std::string& json);

// Those of a run's manifest. Empty if the folder has none that can be read.
std::map<std::string, std::string> manifest_texts(const std::string& run_folder);

// Throws InputError if the manifest can be read, and is of another format than ours.
void require_known_format(const std::string& run_folder);

}  // namespace coppice::app
