#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace coppice::app {

struct Progress {
  std::string label;  // "level 2 epoch 1/3"
  int64_t done = 0;   // In samples.
  int64_t total = 0;
  double samples_per_second = 0;
  std::string detail;  // "loss 0.52"
  std::string_view unit = "images";
};

// "1:05", or "2:01:05".
std::string clock_time(double seconds);

// "1,166 images/s", or "0.42 images/s".
std::string rate_text(double samples_per_second, std::string_view unit);

// Columns aligned to the right; the first row is the heading.
std::string aligned_table(const std::vector<std::vector<std::string>>& rows);

// What a run tells its user: a bar that redraws itself on a terminal, and plain lines anywhere
// else. Output that cannot be written is dropped, since a closed terminal must not end a run.
class Console {
 public:
  // With a descriptor of -1 it is silent, as on every rank but 0.
  explicit Console(int descriptor);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  // From now on, lines are added to the file that `path` gives too.
  void keep_log(std::function<std::string()> path) { log_path_ = std::move(path); }

  void print(const std::string& line);
  // Call it at every step: it decides for itself when to show something. The log gets a plain
  // line now and then, even while a terminal gets the bar.
  void show(const Progress& progress);

 private:
  using Clock = std::chrono::steady_clock;

  void log(const std::string& line);
  void draw_bar(const Progress& progress);
  void write(const std::string& text) const;
  void erase_bar();

  int descriptor_;
  bool is_terminal_;
  bool has_bar_ = false;
  std::function<std::string()> log_path_;
  Clock::time_point last_output_ = Clock::now();
  Clock::time_point last_line_ = Clock::now();
};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Shows the way through one pass over a data set.
class ProgressMeter {
 public:
  // What is done already does not count towards the rate.
  ProgressMeter(Console& console, Progress start)
      : console_(console), progress_(std::move(start)) {}

  void add_wait(double seconds) {
    waited_seconds_ += seconds;
    ++waits_;
  }
  void advance(int64_t samples) {
    counted_ += samples;
    progress_.done = std::min(progress_.done + samples, progress_.total);
    progress_.samples_per_second = static_cast<double>(counted_) / watch_.seconds();
    console_.show(progress_);
  }
  void set_detail(std::string detail) { progress_.detail = std::move(detail); }

  double samples_per_second() const { return progress_.samples_per_second; }
  // The mean wait for a batch.
  double data_seconds() const {
    return waits_ == 0 ? 0 : waited_seconds_ / static_cast<double>(waits_);
  }

 private:
  Console& console_;
  Progress progress_;
  int64_t counted_ = 0;
  Stopwatch watch_;
  double waited_seconds_ = 0;
  int64_t waits_ = 0;
};

std::string percent(double fraction);
// With that many decimals, unless they would hide a small value.
std::string decimal_text(double value, int decimals);

}  // namespace coppice::app
