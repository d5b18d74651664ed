#include "apps/run/identity.h"

#include <algorithm>
#include <filesystem>

#include "apps/api/version.h"
#include "apps/run/model_card.h"
#include "apps/run/tables.h"
#include "apps/run/weights_file.h"
#include "base/error.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/text.h"
#include "dist/collectives/agreement.h"
#include "nn/prune/zeros.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

std::map<std::string, std::string> input_files(const Options& options) {
  std::map<std::string, std::string> files;
  if (!options.masks.empty()) files["masks"] = options.masks;
  if (!options.weights.empty()) {
    files["weights"] = options.weights;
    const std::string beside = RunFolder::masks_beside(options.weights);
    if (!beside.empty() && !read_own_card(options.weights).pruned) files["weights.masks"] = beside;
  }
  const std::string& other = options.followed_run();
  for (int64_t level = options.branch_level + 1; !other.empty() && level <= options.levels;
       ++level) {
    files[fmt::format("{}{}", options.like.empty() ? "masks-of." : "like.", level)] =
        RunFolder(other).file_with_masks(level);
  }
  return files;
}

// They must prune only what is zero, and just what the card says. Without one, they must keep as
// many weights as the level did. A card may also tell of biases' masks, which `remaining` omits.
bool are_masks_of(const std::string& masks_file, const std::string& model_file, int64_t remaining) {
  Runtime runtime(cpu_device());
  const nn::SparseState state{open_safetensors(runtime, model_file),
                              open_safetensors(runtime, masks_file)};
  int64_t total = 0;
  int64_t live = 0;
  for (const auto& [name, mask] : state.masks) {
    if (mask.dtype != DType::kBool || !state.weights.contains(name) ||
        state.weights.at(name).shape != mask.shape)
      return false;
    total += mask.shape.count();
    live += std::ranges::count(mask.get().to_vector<uint8_t>(), 1);
  }
  const nn::ZeroRuns zeros = nn::zero_runs_of(state);
  for (const auto& [name, runs] : zeros) {
    for (size_t run = 0; run < runs.size(); run += 2) total -= runs[run];
  }
  const ModelCard card = read_own_card(model_file);
  return live == total && (card.pruned ? *card.pruned == zeros : live == remaining);
}

}  // namespace

Digests digests_of_inputs(const Options& options) {
  Digests digests;
  for (const auto& [name, file] : input_files(options)) digests[name] = digest_of_weights(file);
  return digests;
}

std::string unchanged_input(const Options& options, const Digests& digests,
                            const std::string& name) {
  std::string file = input_files(options)[name];
  if (!file.empty() && digest_of_weights(file) == digests.at(name)) return file;
  refuse_fmt("--{}: {} has changed since the run began. Put it back, and resume.",
             name.substr(0, name.find('.')), file);
}

void require_same_inputs(const Digests& before, const Digests& now, const std::string& run) {
  for (const auto& [name, digest] : before) {
    if (!now.contains(name) || now.at(name) == digest) continue;
    if (name == program_key()) {
      refuse_fmt(
          "{}: this program's model or loss is not the one that the run began with. Use the "
          "program that wrote it, or start a new run with --weights.",
          run);
    }
    refuse_fmt(
        "--{}: this is not what the run in {} began with: the checksum differs. Give the same, "
        "wherever it now is.",
        name.substr(0, name.find('.')), run);
  }
}

void require_same_inputs_on_all_ranks(const Rank& rank, const Digests& digests,
                                      const std::string& data_checksum) {
  std::string lines = fmt::format("--data with the checksum {}\n", data_checksum);
  for (const auto& [name, digest] : digests) {
    if (name == program_key()) continue;  // DDP and FSDP name the parameter that differs.
    lines += fmt::format("--{} with the checksum {}\n", name, digest);
  }
  dist::require_same_on_all_ranks(
      rank.group, "the data and the weights, of which each machine needs a whole copy", lines);
}

std::string damage_to_level(const RunFolder& run, const LevelResult& level) {
  const std::string model = run.level_file(level.level, "model");
  const std::string masks = run.level_file(level.level, "masks");
  const std::string average = run.level_file(level.level, "model_ema");
  constexpr const char* kChanged = ": is not the file that the run saved: its checksum differs";
  if (!is_there(model)) return model + ": is missing";
  if (digest_of(model) != level.weights_sha256) return model + kChanged;
  if (!level.ema_sha256.empty() && is_there(average) && digest_of(average) != level.ema_sha256) {
    return average + kChanged;
  }
  if (!is_there(masks)) {
    return level.sparsity == 0 || read_own_card(model).pruned ? "" : masks + ": is missing";
  }
  try {
    if (are_masks_of(masks, model, level.remaining_weights)) return "";
  } catch (const InputError&) {
    return masks + ": is damaged";
  }
  return masks + ": does not hold the masks of this level's weights";
}

void require_intact_levels(const RunFolder& run, const std::vector<LevelResult>& levels) {
  for (const LevelResult& level : levels) {
    const std::string damage = damage_to_level(run, level);
    if (damage.empty()) continue;
    refuse_fmt("{}. Put level {} back from a copy, or from 'reproduce {}', which makes it again{}",
               damage, level.level, run.path(),
               level.level > 0 ? "; or --branch from an earlier level." : ".");
  }
}

void require_intact(const std::string& file) {
  const auto place = RunFolder::of_level_file(file);
  if (!place) return;
  const auto& [run, level] = *place;
  for (const TableRow& row : read_table(run.path() + "/levels.csv", "level")) {
    if (row.count("level") != level) continue;
    require_intact_levels(run,
                          {{.level = level,
                            .sparsity = row.number("sparsity"),
                            .remaining_weights = row.count("remaining_weights"),
                            .weights_sha256 = row.text("weights_sha256"),
                            .ema_sha256 = row.has("ema_sha256") ? row.text("ema_sha256") : ""}});
  }
}

std::string program_key() { return fmt::format("program.{}", kVersion); }

}  // namespace coppice::app
