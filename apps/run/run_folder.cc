#include "apps/run/run_folder.h"

#include <fmt/chrono.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "apps/run/folder_lock.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/text.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_folder(const std::string& path, const std::error_code& error) {
  refuse_fmt("{}: cannot create the run folder: {}. Give --out a folder that you can write to.",
             path, error.message());
}

// Only those of the files that a run writes: the folder may hold its user's too.
void remove_partial_files(const fs::path& folder, std::initializer_list<const char*> patterns) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    for (const std::string pattern : patterns) {
      if (fnmatch((pattern + ".partial-+([0-9])").c_str(), name.c_str(), FNM_EXTMATCH) == 0) {
        fs::remove(entry, error);
      }
    }
  }
}

}  // namespace

RunFolder RunFolder::fresh(std::string_view command) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  const std::string stem =
      fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", command, *localtime_r(&now, &local));
  std::string path = stem;
  std::error_code error;
  fs::create_directory("runs", error);
  for (int attempt = 2; !error && !fs::create_directory(path, error) && !error; ++attempt) {
    path = fmt::format("{}-{}", stem, attempt);
  }
  if (error) refuse_folder(path, error);
  return RunFolder(path);
}

bool RunFolder::has_run_files() const {
  const fs::path folder = path_;
  const auto is_here = [&](const char* name) { return is_there(folder / name); };
  std::error_code error;
  return std::ranges::any_of(
             std::array{"manifest.json", "recipe.toml", "levels.csv", "metrics.jsonl", "checkpoint",
                        "experiment.toml", "logs/run.log"},
             is_here) ||
         (is_here("levels") && !fs::is_empty(folder / "levels", error)) ||
         FolderLock::is_name_taken(path_);
}

bool RunFolder::holds_run() const {
  if (path_.empty()) return false;
  // A resume writes a lost manifest anew.
  if (!is_there(manifest_path())) return is_there(recipe_path()) && is_there(path_ + "/checkpoint");
  // Other programs write files of that name too.
  return read_file(manifest_path(), kMaxManifestBytes).find("\"train_images\"") !=
         std::string::npos;
}

bool RunFolder::holds_experiment() const { return !path_.empty() && is_there(experiment_path()); }

bool RunFolder::has_recipe() const { return holds_run() && is_there(recipe_path()); }

void RunFolder::create_empty() const {
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) refuse_folder(path_, error);
}

void RunFolder::create() const {
  std::error_code error;
  fs::create_directories(path_ + "/levels", error);
  if (!error) fs::create_directory(path_ + "/logs", error);
  if (error) refuse_folder(path_, error);
}

int64_t RunFolder::level_named_by(const std::string& folder) {
  std::error_code error;
  const fs::path path =
      fs::weakly_canonical(folder.substr(0, folder.find_last_not_of('/') + 1), error);
  return std::max(0, std::atoi(path.filename().c_str()));
}

std::optional<std::pair<RunFolder, int64_t>> RunFolder::of_level(const std::string& folder) {
  std::error_code error;
  const fs::path path = fs::canonical(folder, error);
  const RunFolder run(path.parent_path().parent_path());
  const int64_t level = level_named_by(folder);
  if (error || run.level_path(level) != path || !run.has_recipe()) return {};
  return std::pair(run, level);
}

std::optional<std::pair<RunFolder, int64_t>> RunFolder::of_level_file(const std::string& file) {
  std::error_code error;
  const fs::path path = fs::canonical(file, error);
  const std::string name = path.filename();
  if (name != "model.safetensors" && name != "model_ema.safetensors" &&
      name != "masks.safetensors") {
    return {};
  }
  return of_level(path.parent_path());
}

std::string RunFolder::masks_beside(const std::string& weights) {
  std::error_code error;
  const fs::path model = fs::canonical(weights, error);
  const fs::path masks = model.parent_path() / "masks.safetensors";
  const bool is_a_level =
      model.filename() == "model.safetensors" || model.filename() == "model_ema.safetensors";
  return is_a_level && fs::exists(masks, error) ? masks.native() : "";
}

void RunFolder::release_if_unused() const {
  const fs::path folder = path_;
  std::error_code error;
  if (fs::exists(metrics_path(), error) || error || is_there(folder / "checkpoint")) return;
  // Folders go only if they are empty.
  for (const char* name : {"recipe.toml", "manifest.json", "logs/run.log", "logs", "levels"}) {
    fs::remove(folder / name, error);
  }
}

void RunFolder::describe(const std::string& recipe, const JsonObject& manifest) const {
  // The manifest comes first, since it is what tells --resume that the other files are a run's.
  replace_file(manifest_path(), manifest.indented() + '\n');
  replace_file(recipe_path(), recipe);
}

void RunFolder::add_metrics(const JsonObject& line) const {
  append_to_file(metrics_path(), line.one_line() + '\n');
}

std::string RunFolder::level_path(int64_t level) const {
  return fmt::format("{}/levels/{:02}", path_, level);
}

std::string RunFolder::level_file(int64_t level, const char* name) const {
  return fmt::format("{}/{}.safetensors", level_path(level), name);
}

std::string RunFolder::file_with_masks(int64_t level) const {
  return level_file(level, is_there(level_file(level, "masks")) ? "masks" : "model");
}

void RunFolder::remove_masks(int64_t level) const { fs::remove(level_file(level, "masks")); }

int64_t RunFolder::last_saved_level() const {
  int64_t level = -1;
  while (is_there(level_file(level + 1, "model"))) ++level;
  return level;
}

void RunFolder::copy_level(const RunFolder& source, int64_t level) const {
  constexpr int64_t kPieceBytes = 4 << 20;
  make_folder(level_path(level));
  for (const char* name :
       {"/masks.safetensors", "/model.safetensors", "/model_ema.safetensors", "/layers.csv"}) {
    if (!is_there(source.level_path(level) + name)) continue;
    const ByteSource bytes = open_file(source.level_path(level) + name, INT64_MAX);
    replace_file_with(level_path(level) + name, [&](ByteSink& sink) {
      for (int64_t at = 0; at < bytes.size(); at += kPieceBytes) {
        sink.append(bytes.read(at, kPieceBytes));
      }
    });
  }
}

std::string RunFolder::save_in_level(int64_t level, const char* name, const LazyTensors& tensors,
                                     const SafetensorsMetadata& metadata) const {
  const std::string folder = level_path(level);
  make_folder(folder);
  remove_partial_files(folder, {"@(model|model_ema|masks).safetensors", "layers.csv"});
  const std::string file = level_file(level, name);
  replace_file_with(file, [&](ByteSink& sink) { write_safetensors(&sink, tensors, metadata); });
  return digest_of(file);
}

void RunFolder::roll_back(int64_t metrics_bytes) const {
  remove_partial_files(path_, {"manifest.json", "recipe.toml", "levels.csv", "report.html",
                               "trace?(-+([0-9])).json"});
  remove_partial_files(path_ + "/checkpoint", {"+([0-9]).safetensors"});
  if (metrics_bytes > 0) remove_partial_files(path_ + "/report", {"*.@(csv|svg)"});
  if (!is_there(metrics_path())) return;
  // The file may have been edited or copied in mid-run, so the cut is made at the end of a line.
  std::ifstream lines(metrics_path());
  int64_t kept = 0;
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    if (kept + std::ssize(line) >= metrics_bytes) break;
    kept += std::ssize(line) + 1;
  }
  if (!lines.is_open() || lines.bad()) {
    fail_fmt("{}: cannot read it. Check its owner.", metrics_path());
  }
  fs::resize_file(metrics_path(), kept);
}

std::string digest_of(const std::string& file) { return sha256_from(open_file(file, INT64_MAX)); }

}  // namespace coppice::app
