#include "apps/cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>

#include "base/file.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr auto kBarInterval = std::chrono::milliseconds(100);
constexpr auto kLineInterval = std::chrono::seconds(15);

bool can_redraw(int descriptor) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

int terminal_width(int descriptor) {
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

double fraction_done(const Progress& progress) {
  return static_cast<double>(progress.done) /
         static_cast<double>(std::max<int64_t>(progress.total, 1));
}

std::string figures_of(const Progress& progress) {
  const auto remaining = static_cast<double>(progress.total - progress.done);
  const double rate = progress.samples_per_second;
  return fmt::format("{}%  {}  {} left{}{}", static_cast<int>(100 * fraction_done(progress)),
                     rate_text(rate, progress.unit), rate > 0 ? clock_time(remaining / rate) : "?",
                     progress.detail.empty() ? "" : "  ", progress.detail);
}

}  // namespace

std::string clock_time(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string rate_text(double samples_per_second, std::string_view unit) {
  const int decimals = samples_per_second < 0.1 ? 4 : 2;
  return (samples_per_second < 10 ? fmt::format("{:.{}f}", samples_per_second, decimals)
                                  : with_commas(std::llround(samples_per_second))) +
         fmt::format(" {}/s", unit);
}

std::string aligned_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::string> lines(rows.size());
  for (size_t column = 0; column < rows[0].size(); ++column) {
    size_t width = 0;
    for (const auto& row : rows) width = std::max(width, row[column].size());
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::string& cell = rows[i][column];
      lines[i] += std::string(width - cell.size() + (column > 0 ? 2 : 0), ' ') + cell;
    }
  }
  return join(lines, "\n");
}

Console::Console(int descriptor) : descriptor_(descriptor), is_terminal_(can_redraw(descriptor)) {}

Console::~Console() { erase_bar(); }

void Console::print(const std::string& line) {
  if (descriptor_ < 0) return;
  erase_bar();
  write(line + '\n');
  last_output_ = Clock::now();
  log(line);
}

void Console::show(const Progress& progress) {
  if (Clock::now() - last_line_ >= kLineInterval) {
    const std::string line = fmt::format("{}  {}", progress.label, figures_of(progress));
    if (is_terminal_) {
      log(line);
    } else {
      print(line);
    }
  }
  if (is_terminal_ && Clock::now() - last_output_ >= kBarInterval) draw_bar(progress);
}

void Console::log(const std::string& line) {
  last_line_ = Clock::now();
  if (log_path_) append_to_file(log_path_(), line + '\n');
}

void Console::draw_bar(const Progress& progress) {
  // A line that reached the last column would wrap, and could not be redrawn.
  const int room = terminal_width(descriptor_) - 1;
  const int width = std::clamp(room - 130, 10, 40);
  std::string bar(static_cast<size_t>(fraction_done(progress) * width), '=');
  bar.resize(width, ' ');
  std::string line = fmt::format("{} [{}] {}", progress.label, bar, figures_of(progress));
  // Whole figures give way, since part of one would mislead.
  if (std::ssize(line) > room) line.resize(std::min<size_t>(line.rfind("  ", room), room));
  write(fmt::format("\r{}\x1b[K", line));
  has_bar_ = true;
  last_output_ = Clock::now();
}

void Console::erase_bar() {
  if (has_bar_) write("\r\x1b[K");
  has_bar_ = false;
}

void Console::write(const std::string& text) const {
  for (size_t done = 0; done < text.size();) {
    const ssize_t written = ::write(descriptor_, text.data() + done, text.size() - done);
    if (written < 0 && errno != EINTR) return;
    if (written > 0) done += written;
  }
}

std::string percent(double fraction) { return fmt::format("{:.2f}%", 100 * fraction); }

std::string decimal_text(double value, int decimals) {
  const bool is_small = value != 0 && std::abs(value) < 1e-3;
  return is_small ? fmt::format("{:.{}e}", value, decimals - 2)
                  : fmt::format("{:.{}f}", value, decimals);
}

}  // namespace coppice::app
