#include "apps/job/resume.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "apps/cli/command_line.h"
#include "apps/cli/option_table.h"
#include "apps/cli/recipe.h"
#include "apps/cli/settings.h"
#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "dist/rendezvous/launchers.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

std::string folder_named_by(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error) && RunFolder(path).holds_run()) return path;
  // A checkpoint may have been replaced by a newer one, so the file itself need not exist.
  const fs::path extension = path.extension();
  const bool is_file = fs::is_regular_file(path, error) || extension == ".safetensors" ||
                       extension == ".pth" || extension == ".pt";
  const fs::path named = fs::weakly_canonical(fs::absolute(path), error);
  const fs::path folder = is_file ? named.parent_path() : named;
  if (folder.filename() == "checkpoint" && RunFolder(folder.parent_path()).holds_run()) {
    return folder.parent_path();
  }
  if (!is_file) return path;
  if (RunFolder(folder).holds_run() || !fs::exists(path, error)) {
    return folder.filename() == "checkpoint" ? folder.parent_path() : folder;
  }
  refuse_fmt(
      "--resume {}: is no checkpoint in a run folder. Name the run's folder, or use --weights to "
      "start a new run from saved weights.",
      path);
}

bool is_same_place(const std::string& a, const std::string& b) {
  std::error_code error;
  const auto plain = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(path), error) / "";
  };
  return plain(a) == plain(b);
}

// Whether the flags say what to train, as those that merely resume or extend a run have no need to.
bool describes_a_run(const Options& flags) {
  return std::ranges::any_of(flags.chosen, [](std::string_view name) {
    return name == "recipe" || name == "branch" ||
           !has_trait(name, kNotInRecipe | kKeepsBits | kPruning | kAlsoOnResume);
  });
}

}  // namespace

void resolve_resume(Options& options, const std::string& named_path) {
  const std::string named_folder = named_path.empty() ? "" : folder_named_by(named_path);
  const fs::path file = fs::path(named_path).filename();
  if (file.extension() == ".safetensors" &&
      file.stem().native().find_first_not_of("0123456789") == std::string::npos) {
    options.named_checkpoint = file;
  }
  if (options.out.empty() && !named_path.empty()) {
    const RunFolder folder(named_folder);
    // A job that may be requeued has one command line for its first start and its later ones.
    const bool may_start =
        is_restart() || (describes_a_run(options) && !is_same_place(named_folder, "."));
    if (!folder.has_run_files() && !may_start) {
      refuse_fmt(
          "--resume {}: there is no run to resume there. Check the path. To start a run unless "
          "there is one, give --resume --out FOLDER.",
          named_path);
    }
    if (!may_start && folder.holds_run() && !folder.has_recipe() && !folder.holds_experiment() &&
        !is_there(folder.levels_path()) && !is_there(folder.path() + "/checkpoint")) {
      refuse_fmt(
          "--resume {}: that run ended before it had saved its options. Give its command again, "
          "with --resume.",
          named_path);
    }
    options.out = named_folder;
  }
  if (!named_folder.empty() && !is_same_place(options.out, named_folder)) {
    refuse_fmt(
        "--resume: the run in {} continues there, not in --out {}. Leave --out out, or copy the "
        "folder and resume the copy.",
        named_folder, options.out);
  }
  if (options.resume && options.out.empty()) {
    refuse_input("--resume: which run? Give its folder, as in --resume runs/sweep, or with --out.");
  }
  if (is_restart()) options.resume = true;
}

bool is_restart() { return dist::read_restart_count() > 0; }

std::string resume_command(const Options& options) {
  std::string program = program_invocation_name;
  if (program.find('/') != std::string::npos) program = fs::absolute(program);
  return fmt::format("{} {} --resume {}", shell_quoted(program), spec_of(options.command).name,
                     shell_quoted(fs::absolute(options.out)));
}

bool inherit_options(const std::string& branch, Options& options) {
  apply_settings_of_run(read_recipe(parent_of(branch).recipe_path(), options.command), options);
  options.earlier_run = parent_of(branch).path();
  options.curve_name.clear();
  options.branch_level = RunFolder::level_named_by(options.branch);
  const int64_t done = options.place_in_list(RunFolder::level_named_by(branch)) + 1;
  options.rate_levels = done < 0 && options.rate_levels ? std::optional(-done) : std::nullopt;
  const bool had_list = options.has_list() || options.sparsity > 0;
  for (std::vector<double>* list : {&options.sparsities, &options.thresholds, &options.flops}) {
    list->erase(list->begin(), list->begin() + std::clamp<int64_t>(done, 0, std::ssize(*list)));
  }
  options.sparsity = 0;  // That of a 'train' run was for its one level.
  return !had_list || options.has_list();
}

void inherit_training(const std::string& branch, Options& options) {
  const RunFolder parent = parent_of(branch);
  std::vector<Setting> settings = read_recipe(parent.recipe_path(), options.command);
  std::erase_if(settings, [](const Setting& setting) { return setting.option->is(kPruning); });
  apply_settings(settings, options);
  options.earlier_run = parent.path();
}

RunFolder parent_of(const std::string& branch) {
  if (const auto found = RunFolder::of_level(branch)) return found->first;
  refuse_fmt("--branch {}: is no level of a run. Give a folder such as RUN/levels/00.", branch);
}

}  // namespace coppice::app
