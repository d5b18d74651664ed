#pragma once

#include <string>

namespace coppice::dist {

// The system says "Resource temporarily unavailable" or "out of memory" where the cause is a
// `ulimit`. Returns an error's message, with any limit that is set and may have caused it.
std::string with_process_limits(const std::string& message);

}  // namespace coppice::dist
