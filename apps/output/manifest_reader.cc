#include "apps/output/manifest_reader.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace coppice::app {

std::map<std::string, std::string> manifest_texts(const std::string& run_folder) {
  std::ifstream file(run_folder + "/manifest.json");
  const auto manifest = nlohmann::json::parse(file, nullptr, /*allow_exceptions=*/false);
  std::map<std::string, std::string> texts;
  if (!manifest.is_object()) return texts;
  for (const auto& [section, entries] : manifest.items()) {
    for (const auto& [name, value] : entries.items()) {
      if (value.is_string()) texts[concat_text(section, '.', name)] = value.get<std::string>();
    }
  }
  return texts;
}

}  // namespace coppice::app
