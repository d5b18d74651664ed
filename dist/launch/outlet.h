#pragma once

#include <poll.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace coppice::dist {

// Standard output or error, for a writer that must neither wait nor fail. What the reader does not
// take is kept, up to a limit, and then dropped with a note. SIGPIPE must be ignored.
class Outlet {
 public:
  static constexpr size_t kMaxBacklog = size_t{4} << 20;

  explicit Outlet(int descriptor);

  void write(std::string_view text);
  // Passes on as much of the backlog as the reader takes now.
  void flush();
  // The same until none is left, or until the reader has taken nothing for two seconds.
  void drain();
  // What to sleep on until flush() can do more.
  pollfd watched() const { return {backlog_.empty() ? -1 : target_, POLLOUT}; }

 private:
  Descriptor reopened_;
  int target_;
  std::string backlog_;
  int64_t dropped_ = 0;
};

}  // namespace coppice::dist
