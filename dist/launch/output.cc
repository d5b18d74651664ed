#include "dist/launch/output.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "dist/rendezvous/socket.h"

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

std::pair<Descriptor, Descriptor> open_pipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_fmt("cannot start a rank: {}", system_message(errno));
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

NonblockingWriter::NonblockingWriter(int descriptor)
    : reopened_(reopen_without_blocking(descriptor)),
      target_(reopened_.is_open() ? reopened_.get() : descriptor) {}

void NonblockingWriter::write(std::string_view text) {
  if (dropped_ > 0 || backlog_.size() + text.size() > kMaxBacklog) {
    dropped_ += std::ssize(text);
  } else {
    backlog_ += text;
  }
  flush();
}

void NonblockingWriter::flush() {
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

void NonblockingWriter::drain() {
  while (!backlog_.empty()) {
    pollfd writable = watched();
    if (!wait_for_any({&writable, 1}, Clock::now() + std::chrono::seconds(2))) return;
    flush();
  }
}

StandardStreams::StandardStreams() : output_(STDOUT_FILENO) {
  if (!lead_to_one_place(STDOUT_FILENO, STDERR_FILENO)) errors_.emplace(STDERR_FILENO);
}

void StandardStreams::say(const std::string& text) {
  const bool may_hold_a_bar = isatty(STDERR_FILENO) == 1 && !errors_;
  errors().write(
      fmt::format("{}coppice: {}\n", may_hold_a_bar ? fmt::format("\r{}", kEraseLine) : "", text));
}

void StandardStreams::watch(std::vector<pollfd>& watched) {
  watched.push_back(output().watched());
  watched.push_back(errors().watched());
}

void StandardStreams::flush() {
  output().flush();
  errors().flush();
}

void StandardStreams::drain() {
  output_.drain();
  if (errors_) errors_->drain();
}

Tee::Tee(const Descriptor& log, NonblockingWriter& writer, bool as_terminal)
    : log_(log), writer_(writer) {
  if (as_terminal) open_terminal();
  if (!is_terminal_) std::tie(own_end_, ranks_end_) = open_pipe();
  fcntl(own_end_.get(), F_SETFL, O_NONBLOCK);
}

Tee::~Tee() {
  close_quietly([this] {
    pump();
    writer_.write(unshown_);
    flush_log(unlogged_.size());
  });
}

void Tee::open_terminal() {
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

void Tee::copy_terminal_size() const {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) ioctl(own_end_.get(), TIOCSWINSZ, &size);
}

void Tee::pump() {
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
  writer_.write(std::string_view(unshown_).substr(0, shown));
  unshown_.erase(0, shown);
  last_shown_ = Clock::now();
}

// A line that is redrawn leaves only its last state in the log.
void Tee::add_to_log(std::string_view text) {
  if (!log_.is_open()) return;
  for (const char letter : text) {
    if (unlogged_.ends_with('\r') && letter != '\n') unlogged_.resize(unlogged_.rfind('\n') + 1);
    unlogged_ += letter;
    if (unlogged_.ends_with(kEraseLine)) unlogged_.resize(unlogged_.size() - kEraseLine.size());
  }
  flush_log(unlogged_.rfind('\n') + 1);
  if (unlogged_.size() > kLongestLine) flush_log(unlogged_.size());
}

void Tee::flush_log(size_t bytes) {
  // A full disk costs the log, and is for the rank itself to report.
  if (bytes > 0) std::ignore = write(log_.get(), unlogged_.data(), bytes);
  unlogged_.erase(0, bytes);
}

}  // namespace coppice::dist
