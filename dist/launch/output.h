#pragma once

#include <poll.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "dist/rendezvous/socket.h"

namespace coppice::dist {

// The read end and the write end, neither of which survives an exec.
std::pair<Descriptor, Descriptor> open_pipe();

// Standard output or error, for a writer that must neither wait nor fail. What the reader does not
// take is kept, up to a limit, and then dropped with a note. SIGPIPE must be ignored.
class NonblockingWriter {
 public:
  static constexpr size_t kMaxBacklog = size_t{4} << 20;

  explicit NonblockingWriter(int descriptor);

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

// The launcher's own standard output and error.
class StandardStreams {
 public:
  StandardStreams();

  // The same object if both lead to one place, which keeps their order.
  NonblockingWriter& output() { return output_; }
  NonblockingWriter& errors() { return errors_ ? *errors_ : output_; }

  // "coppice: TEXT", as a line among the errors.
  void say(const std::string& text);
  void watch(std::vector<pollfd>& watched);
  void flush();
  void drain();

 private:
  NonblockingWriter output_;
  std::optional<NonblockingWriter> errors_;
};

// Carries one output stream of a rank to its log and to a writer. It always reads, so the rank
// never waits, and it passes on whole lines where it can, so that ranks do not cut into each other.
class Tee {
 public:
  // `log` need not be open. With `as_terminal`, the rank sees a terminal like the launcher's, and
  // so may draw a progress bar.
  Tee(const Descriptor& log, NonblockingWriter& writer, bool as_terminal);
  Tee(const Tee&) = delete;
  Tee& operator=(const Tee&) = delete;
  // Takes what is left.
  ~Tee();

  Descriptor take_ranks_end() { return std::move(ranks_end_); }
  // Whether any process can still write to it.
  bool is_open() const { return own_end_.is_open(); }
  pollfd watched() const { return {own_end_.get(), POLLIN}; }
  // Does not wait.
  void pump();

 private:
  void open_terminal();
  void copy_terminal_size() const;
  void add_to_log(std::string_view text);
  void flush_log(size_t bytes);

  const Descriptor& log_;
  NonblockingWriter& writer_;
  Descriptor own_end_;
  Descriptor ranks_end_;
  bool is_terminal_ = false;
  std::string unshown_;
  Clock::time_point last_shown_;
  std::string unlogged_;
};

}  // namespace coppice::dist
