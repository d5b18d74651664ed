#pragma once

#include <map>
#include <string>

namespace coppice::app {

// The texts in the sections of a run's manifest, by names such as "machine.processor". Empty if the
// folder has none that can be read, since they serve only for warnings.
std::map<std::string, std::string> manifest_texts(const std::string& run_folder);

}  // namespace coppice::app
