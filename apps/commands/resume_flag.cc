#include "apps/commands/resume_flag.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "apps/options/option_table.h"
#include "apps/output/run_folder.h"
#include "base/error.h"
#include "base/shell_quoted.h"
#include "base/text.h"
#include "dist/launch/restarts.h"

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
  constexpr auto kAlsoOnResume =
      std::to_array<std::string_view>({"bucket-mb", "capture", "collectives", "devices", "epochs",
                                       "masks", "ranks", "transport", "weights"});
  return std::ranges::any_of(flags.chosen, [&](std::string_view name) {
    return name == "recipe" || name == "branch" ||
           (find_option(std::string(name))->is_in_recipe && !never_changes_bits(name) &&
            !is_pruning_option(name) && std::ranges::count(kAlsoOnResume, name) == 0);
  });
}

}  // namespace

std::string take_resumed_path(std::vector<std::string>& flags) {
  constexpr std::string_view kWithValue = "--resume=";
  std::string named;
  for (size_t i = 0; i < flags.size(); ++i) {
    std::string path;
    if (flags[i] == "--resume" && i + 1 < flags.size() && !flags[i + 1].starts_with('-')) {
      path = flags[i + 1];
      flags.erase(flags.begin() + static_cast<ptrdiff_t>(i) + 1);
    } else if (flags[i].starts_with(kWithValue)) {
      path = flags[i].substr(kWithValue.size());
      if (path == "true" || path == "false") continue;
    } else {
      continue;
    }
    // Job scripts pass an empty variable for a first run.
    flags[i] = path.empty() ? "--no-resume" : "--resume";
    named = path;
  }
  return named;
}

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

}  // namespace coppice::app
