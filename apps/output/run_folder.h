#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "apps/output/json_object.h"
#include "tensor/named_tensors.h"

namespace coppice::app {

inline constexpr int64_t kRunFolderFormat = 1;

// A row of levels.csv.
struct LevelResult {
  int64_t level = 0;
  double sparsity = 0;
  int64_t remaining_weights = 0;
  double train_loss = 0;
  double eval_loss = 0;
  double top1 = 0;
  double top5 = 0;
  double seconds = 0;
  std::string weights_sha256;
};

// Where a run keeps its results; docs/formats.md describes them. One process writes to it. Every
// file is replaced atomically or appended to.
class RunFolder {
 public:
  // Creates the folder, or with an empty path a fresh one under runs/ named after `command`.
  // Throws InputError if it cannot be written, or if another run, live or over, is in it.
  static RunFolder claim(const std::string& path, std::string_view command);
  // One that the launcher has claimed.
  explicit RunFolder(std::string path) : path_(std::move(path)) {}

  // The recipe and the masks that go with a levels/NN/model.safetensors, or "" if there are none.
  static std::string recipe_beside(const std::string& weights);
  static std::string masks_beside(const std::string& weights);

  // Undoes the claim of a run that failed before it logged a step, so that its name is free again.
  void release_if_unused() const;

  const std::string& path() const { return path_; }
  std::string log_path() const { return path_ + "/logs/run.log"; }

  void describe(const std::string& recipe, const JsonObject& manifest) const;
  void add_metrics(const JsonObject& line) const;
  // Saves the files and then the row, to which it adds the weights' checksum.
  void add_level(LevelResult result, const NamedTensors& state, const NamedTensors& masks);
  const std::vector<LevelResult>& levels() const { return levels_; }

 private:
  std::string path_;
  std::vector<LevelResult> levels_;
};

}  // namespace coppice::app
