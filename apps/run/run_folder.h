#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "apps/run/json.h"
#include "base/file.h"
#include "tensor/named_tensors.h"
#include "tensor/safetensors.h"

namespace coppice::app {

inline constexpr int64_t kRunFolderFormat = 1;
inline constexpr int64_t kMaxManifestBytes = 16 << 20;

// Where a run keeps its results; docs/formats.md describes them. One process writes to it. Every
// file is replaced atomically or appended to.
class RunFolder {
 public:
  explicit RunFolder(std::string path) : path_(std::move(path)) {}
  // Creates one under runs/, named after `command` and the time.
  static RunFolder fresh(std::string_view command);

  // The masks that go with a levels/NN/model.safetensors, or "" if there are none.
  static std::string masks_beside(const std::string& weights);
  // The NN of a levels/NN, which need not exist.
  static int64_t level_named_by(const std::string& folder);
  // The run and the number of a levels/NN.
  static std::optional<std::pair<RunFolder, int64_t>> of_level(const std::string& folder);
  // The same, of a file that a run has saved in one.
  static std::optional<std::pair<RunFolder, int64_t>> of_level_file(const std::string& file);

  // Whether it has a file that a run would overwrite, and whether those are known to be a run's.
  bool has_run_files() const;
  bool holds_run() const;
  bool has_recipe() const;
  // Whether it has runs in folders of their own, as --seeds and --controls make.
  bool holds_experiment() const;
  // -1 if there is none.
  int64_t last_saved_level() const;

  // Unless it exists. Throws InputError if it cannot be written.
  void create() const;
  // The same without a run's subfolders, for an experiment.
  void create_empty() const;
  // For a run that failed before it logged a step, so that its name is free again.
  void release_if_unused() const;

  const std::string& path() const { return path_; }
  std::string log_path() const { return path_ + "/logs/run.log"; }
  std::string recipe_path() const { return path_ + "/recipe.toml"; }
  std::string manifest_path() const { return path_ + "/manifest.json"; }
  std::string levels_path() const { return path_ + "/levels.csv"; }
  std::string metrics_path() const { return path_ + "/metrics.jsonl"; }
  std::string experiment_path() const { return path_ + "/experiment.toml"; }
  std::string level_path(int64_t level) const;
  std::string layers_path(int64_t level) const { return level_path(level) + "/layers.csv"; }
  // levels/NN/NAME.safetensors
  std::string level_file(int64_t level, const char* name) const;
  // Its masks.safetensors, or for a compact level, its model.
  std::string file_with_masks(int64_t level) const;

  void describe(const std::string& recipe, const JsonObject& manifest) const;
  void add_metrics(const JsonObject& line) const;
  // Returns the file's checksum.
  std::string save_in_level(int64_t level, const char* name, const LazyTensors& tensors,
                            const SafetensorsMetadata& metadata) const;
  // Those that a level has from before it was saved compactly.
  void remove_masks(int64_t level) const;
  void copy_level(const RunFolder& source, int64_t level) const;
  // Drops what was written after a checkpoint, and is about to be written again: the metrics past
  // that length, and half-written files.
  void roll_back(int64_t metrics_bytes) const;

 private:
  std::string path_;
};

// The SHA-256 of its bytes.
std::string digest_of(const std::string& file);

}  // namespace coppice::app
