#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace coppice::app {

struct Progress {
  std::string label;  // "level 2 epoch 1/3"
  int64_t done = 0;   // In images.
  int64_t total = 0;
  double images_per_second = 0;
  std::string detail;  // "loss 0.52"
};

// "1:05", or "2:01:05".
std::string clock_time(double seconds);

// "1,166 images/s", or "0.42 images/s".
std::string image_rate(double images_per_second);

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

}  // namespace coppice::app
