#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "dist/launch/outlet.h"
#include "dist/launch/socket.h"

namespace coppice::dist {

// The launcher's own standard output and error.
class Outlets {
 public:
  Outlets();

  // The same object if both lead to one place, which keeps their order.
  Outlet& output() { return output_; }
  Outlet& errors() { return errors_ ? *errors_ : output_; }

  // "coppice: TEXT", as a line among the errors.
  void say(const std::string& text);
  void watch(std::vector<pollfd>& watched);
  void flush();
  void drain();

 private:
  Outlet output_;
  std::optional<Outlet> errors_;
};

// Carries one output stream of a rank to its log and to an outlet. It always reads, so the rank
// never waits, and it passes on whole lines where it can, so that ranks do not cut into each other.
class Relay {
 public:
  // `log` need not be open. With `as_terminal`, the rank sees a terminal like the launcher's, and
  // so may draw a progress bar.
  Relay(const Descriptor& log, Outlet& outlet, bool as_terminal);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  // Takes what is left.
  ~Relay();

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
  Outlet& outlet_;
  Descriptor own_end_;
  Descriptor ranks_end_;
  bool is_terminal_ = false;
  std::string unshown_;
  Clock::time_point last_shown_;
  std::string unlogged_;
};

}  // namespace coppice::dist
