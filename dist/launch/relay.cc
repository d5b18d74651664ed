#include "dist/launch/relay.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <tuple>

#include "base/error.h"
#include "base/text.h"

namespace coppice::dist {
namespace {

constexpr size_t kLongestLine = 65536;
// How long the start of a line waits for its end. A prompt or a progress bar has none.
constexpr std::chrono::milliseconds kTimeForLine{50};
// So that a rank that never pauses cannot keep the launcher from its other work.
constexpr int kReadsPerPump = 32;
constexpr std::string_view kEraseLine = "\x1b[K";

bool lead_to_one_place(int first, int second) {
  struct stat one{};
  struct stat other{};
  return fstat(first, &one) == 0 && fstat(second, &other) == 0 && one.st_dev == other.st_dev &&
         one.st_ino == other.st_ino;
}

}  // namespace

Outlets::Outlets() : output_(STDOUT_FILENO) {
  if (!lead_to_one_place(STDOUT_FILENO, STDERR_FILENO)) errors_.emplace(STDERR_FILENO);
}

void Outlets::say(const std::string& text) {
  const bool may_hold_a_bar = isatty(STDERR_FILENO) == 1 && !errors_;
  errors().write(
      fmt::format("{}coppice: {}\n", may_hold_a_bar ? fmt::format("\r{}", kEraseLine) : "", text));
}

void Outlets::watch(std::vector<pollfd>& watched) {
  watched.push_back(output().watched());
  watched.push_back(errors().watched());
}

void Outlets::flush() {
  output().flush();
  errors().flush();
}

void Outlets::drain() {
  output_.drain();
  if (errors_) errors_->drain();
}

Relay::Relay(const Descriptor& log, Outlet& outlet, bool as_terminal) : log_(log), outlet_(outlet) {
  if (as_terminal) open_terminal();
  if (!is_terminal_) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) fail_fmt("cannot start a rank: {}", system_message(errno));
    own_end_ = Descriptor(ends[0]);
    ranks_end_ = Descriptor(ends[1]);
  }
  fcntl(own_end_.get(), F_SETFL, O_NONBLOCK);
}

Relay::~Relay() {
  close_quietly([this] {
    pump();
    outlet_.write(unshown_);
    flush_log(unlogged_.size());
  });
}

void Relay::open_terminal() {
  own_end_ = Descriptor(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  std::array<char, 64> name{};
  if (unlockpt(own_end_.get()) != 0 || ptsname_r(own_end_.get(), name.data(), name.size()) != 0) {
    return;
  }
  ranks_end_ = Descriptor(open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC));
  termios settings{};
  if (tcgetattr(ranks_end_.get(), &settings) != 0) return;
  settings.c_oflag &= ~OPOST;  // The real terminal does that.
  is_terminal_ = tcsetattr(ranks_end_.get(), TCSANOW, &settings) == 0;
  copy_terminal_size();
}

void Relay::copy_terminal_size() const {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) ioctl(own_end_.get(), TIOCSWINSZ, &size);
}

void Relay::pump() {
  if (is_terminal_) copy_terminal_size();
  if (unshown_.empty()) last_shown_ = Clock::now();
  std::array<char, 16384> buffer;
  for (int reads = 0; is_open() && reads < kReadsPerPump; ++reads) {
    const ssize_t count = read(own_end_.get(), buffer.data(), buffer.size());
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (count <= 0) {
      own_end_ = {};
      break;
    }
    unshown_.append(buffer.data(), count);
    add_to_log({buffer.data(), static_cast<size_t>(count)});
  }
  const bool is_due =
      !is_open() || unshown_.size() > kLongestLine || Clock::now() - last_shown_ > kTimeForLine;
  const size_t whole_lines = unshown_.rfind('\n') + 1;
  const size_t shown = is_due && whole_lines == 0 ? unshown_.size() : whole_lines;
  if (shown == 0) return;
  outlet_.write(std::string_view(unshown_).substr(0, shown));
  unshown_.erase(0, shown);
  last_shown_ = Clock::now();
}

// A line that is redrawn leaves only its last state in the log.
void Relay::add_to_log(std::string_view text) {
  if (!log_.is_open()) return;
  for (const char letter : text) {
    if (unlogged_.ends_with('\r') && letter != '\n') unlogged_.resize(unlogged_.rfind('\n') + 1);
    unlogged_ += letter;
    if (unlogged_.ends_with(kEraseLine)) unlogged_.resize(unlogged_.size() - kEraseLine.size());
  }
  flush_log(unlogged_.rfind('\n') + 1);
  if (unlogged_.size() > kLongestLine) flush_log(unlogged_.size());
}

void Relay::flush_log(size_t bytes) {
  // A full disk costs the log, and is for the rank itself to report.
  if (bytes > 0) std::ignore = write(log_.get(), unlogged_.data(), bytes);
  unlogged_.erase(0, bytes);
}

}  // namespace coppice::dist
