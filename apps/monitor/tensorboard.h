#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace coppice::app {

using Scalars = std::vector<std::pair<std::string, double>>;

// The event files that TensorBoard reads. Each start of a run adds one to the folder, when it first
// has something to write.
class EventFiles {
 public:
  explicit EventFiles(std::string folder) : folder_(std::move(folder)) {}

  // The folder has this name now.
  void follow(const std::string& folder);
  void add(int64_t step, const Scalars& scalars);

  // Of all the files together: what a checkpoint keeps.
  int64_t bytes() const;
  // Drops what was added after that checkpoint, which was made when `step` steps were done.
  void roll_back(int64_t bytes, int64_t step);

 private:
  std::vector<std::string> paths() const;
  void start_file();

  std::string folder_;
  std::string path_;
  int64_t first_new_step_ = 0;
};

}  // namespace coppice::app
