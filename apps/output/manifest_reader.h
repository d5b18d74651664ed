#pragma once

#include <map>
#include <string>

namespace coppice::app {

// The values of a JSON object as texts, by names such as "version" or "machine.processor". A null
// is "". Empty if the text is no object, or nests more than 8 deep.
std::map<std::string, std::string> json_texts(const std::string& json);

// Those of a run's manifest. Empty if the folder has none that can be read.
std::map<std::string, std::string> manifest_texts(const std::string& run_folder);

// Throws InputError if the manifest can be read, and is of another format than ours.
void require_known_format(const std::string& run_folder);

}  // namespace coppice::app
