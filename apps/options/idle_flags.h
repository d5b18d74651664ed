#pragma once

#include <vector>

#include "apps/options/settings.h"

namespace coppice::app {

// Throws InputError for a flag that the other options leave with nothing to do: whoever typed it
// believes that it works. The options are resolved.
void refuse_idle_flags(const Options& options, const std::vector<Setting>& flagged);

}  // namespace coppice::app
