#pragma once

#include <string>

namespace coppice::dist {

// How many cores this process can keep busy: those in its affinity mask, or fewer if a control
// group caps its CPU time, as containers do. At least 1. /proc and /sys are read under `root`.
int usable_cores(const std::string& root = "");

}  // namespace coppice::dist
