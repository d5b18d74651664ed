#include "dist/launch/outlet.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "base/text.h"
#include "dist/launch/socket.h"

namespace coppice::dist {
namespace {

// O_NONBLOCK on the descriptor itself would reach the shell and all else that shares it.
Descriptor reopen_without_blocking(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !(S_ISFIFO(status.st_mode) || isatty(descriptor) == 1)) {
    return {};
  }
  return Descriptor(open(fmt::format("/proc/self/fd/{}", descriptor).c_str(),
                         O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

}  // namespace

Outlet::Outlet(int descriptor)
    : reopened_(reopen_without_blocking(descriptor)),
      target_(reopened_.is_open() ? reopened_.get() : descriptor) {}

void Outlet::write(std::string_view text) {
  if (dropped_ > 0 || backlog_.size() + text.size() > kMaxBacklog) {
    dropped_ += std::ssize(text);
  } else {
    backlog_ += text;
  }
  flush();
}

void Outlet::flush() {
  size_t done = 0;
  while (done < backlog_.size()) {
    // Where reopening was not possible, room for this much keeps a write from waiting.
    pollfd writable = watched();
    if (!wait_for_any({&writable, 1}, Clock::now())) break;
    const ssize_t count = ::write(target_, backlog_.data() + done,
                                  std::min<size_t>(backlog_.size() - done, PIPE_BUF));
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    done = count > 0 ? done + count : backlog_.size();  // The reader has gone, or its disk is full.
  }
  backlog_.erase(0, done);
  if (backlog_.empty() && dropped_ > 0) {
    backlog_ =
        fmt::format("\ncoppice: {} of output were dropped here, since nothing read them in time.\n",
                    readable_bytes(std::exchange(dropped_, 0)));
  }
}

void Outlet::drain() {
  while (!backlog_.empty()) {
    pollfd writable = watched();
    if (!wait_for_any({&writable, 1}, Clock::now() + std::chrono::seconds(2))) return;
    flush();
  }
}

}  // namespace coppice::dist
