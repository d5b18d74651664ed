#pragma once

#include <map>
#include <string>

#include "base/pickle.h"

namespace coppice::nn {

// See settings_in_torch_file().
std::map<std::string, std::string> settings_in(const PickleValue& checkpoint);

}  // namespace coppice::nn
