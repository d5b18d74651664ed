#include "apps/output/run_folder.h"

#include <array>
#include <ctime>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/sha256.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

// False if the folder holds a run. Only one process can create levels/, so that is the claim.
bool try_claim(const fs::path& folder) {
  std::error_code error;
  for (const char* name : {"manifest.json", "recipe.toml", "levels.csv", "metrics.jsonl"}) {
    if (fs::exists(folder / name, error)) return false;
  }
  fs::create_directories(folder, error);
  if (!error && !fs::create_directory(folder / "levels", error) && !error) return false;
  if (!error) fs::create_directory(folder / "logs", error);
  if (error) {
    refuse_input(folder, ": cannot create the run folder: ", error.message(),
                 ". Give --out a folder that you can write to.");
  }
  return true;
}

std::string local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &parts));
  return text.data();
}

std::string levels_csv(const std::vector<LevelResult>& levels) {
  std::string text =
      "level,sparsity,remaining_weights,train_loss,eval_loss,top1,top5,seconds,weights_sha256\n";
  for (const LevelResult& row : levels) {
    text += concat_text(row.level, ',', fixed_point(row.sparsity, 6), ',', row.remaining_weights,
                        ',', fixed_point(row.train_loss, 6), ',', fixed_point(row.eval_loss, 6),
                        ',', fixed_point(row.top1, 6), ',', fixed_point(row.top5, 6), ',',
                        fixed_point(row.seconds, 2), ',', row.weights_sha256, '\n');
  }
  return text;
}

}  // namespace

RunFolder RunFolder::claim(const std::string& path, std::string_view command) {
  if (!path.empty()) {
    if (try_claim(path)) return RunFolder(path);
    refuse_input(path, ": already holds a run's files, which are never overwritten. ",
                 "Give --out another folder, or leave it out for a fresh one.");
  }
  const std::string stem = concat_text("runs/", command, '-', local_time());
  std::string fresh = stem;
  for (int attempt = 2; !try_claim(fresh); ++attempt) fresh = concat_text(stem, '-', attempt);
  return RunFolder(fresh);
}

std::string RunFolder::recipe_beside(const std::string& weights) {
  std::error_code error;
  const fs::path levels = fs::canonical(weights, error).parent_path().parent_path();
  const fs::path recipe = levels.parent_path() / "recipe.toml";
  return levels.filename() == "levels" && fs::exists(recipe, error) ? recipe.native() : "";
}

std::string RunFolder::masks_beside(const std::string& weights) {
  std::error_code error;
  const fs::path model = fs::canonical(weights, error);
  const fs::path masks = model.parent_path() / "masks.safetensors";
  return model.filename() == "model.safetensors" && fs::exists(masks, error) ? masks.native() : "";
}

void RunFolder::release_if_unused() const {
  const fs::path folder = path_;
  std::error_code error;
  if (fs::exists(folder / "metrics.jsonl", error) || error) return;
  // Folders go only if they are empty.
  for (const char* name : {"recipe.toml", "manifest.json", "logs/run.log", "logs", "levels"}) {
    fs::remove(folder / name, error);
  }
}

void RunFolder::describe(const std::string& recipe, const JsonObject& manifest) const {
  replace_file(path_ + "/recipe.toml", recipe);
  replace_file(path_ + "/manifest.json", manifest.indented() + '\n');
}

void RunFolder::add_metrics(const JsonObject& line) const {
  append_to_file(path_ + "/metrics.jsonl", line.one_line() + '\n');
}

void RunFolder::add_level(LevelResult result, const NamedTensors& state,
                          const NamedTensors& masks) {
  const std::string folder =
      concat_text(path_, "/levels/", result.level < 10 ? "0" : "", result.level);
  std::error_code ignored;  // Writing the first file reports it.
  fs::create_directory(folder, ignored);
  const std::string weights = encode_safetensors(state);
  replace_file(folder + "/model.safetensors", weights);
  save_safetensors(folder + "/masks.safetensors", masks);
  result.weights_sha256 = sha256(weights);
  levels_.push_back(std::move(result));
  replace_file(path_ + "/levels.csv", levels_csv(levels_));
}

}  // namespace coppice::app
