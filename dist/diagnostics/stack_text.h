#pragma once

#include <string>
#include <vector>

#include "dist/diagnostics/rank_state.h"

namespace coppice::dist {

// A type's or a function's name as in the source. Any other text is returned as it is.
std::string demangled(const std::string& name);

// The lines of a report: each thread's calls from the inside out, with files and line numbers. The
// main thread comes first, and threads with the same stack are shown once.
std::vector<std::string> describe_stacks(const StackRecord& record);

}  // namespace coppice::dist
