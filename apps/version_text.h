#pragma once

#include <string>

namespace coppice::app {

// What --version prints: the version, the commit, and the back ends and transports of this build.
std::string version_text();

}  // namespace coppice::app
