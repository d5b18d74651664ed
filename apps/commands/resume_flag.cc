#include "apps/commands/resume_flag.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "apps/options/option_table.h"
#include "apps/output/run_folder.h"
#include "base/error.h"
#include "base/shell_quoted.h"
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
  refuse_input("--resume ", path, ": is no checkpoint in a run folder. Name the run's folder, ",
               "or use --weights to start a new run from saved weights.");
}

bool is_same_place(const std::string& a, const std::string& b) {
  std::error_code error;
  const auto plain = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(path), error) / "";
  };
  return plain(a) == plain(b);
}

}  // namespace

std::string take_resumed_folder(std::vector<std::string>& flags) {
  constexpr std::string_view kWithValue = "--resume=";
  std::string folder;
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
    folder = path.empty() ? "" : folder_named_by(path);
  }
  return folder;
}

void resolve_resume(Options& options, const std::string& named_folder) {
  if (options.out.empty()) options.out = named_folder;
  if (!named_folder.empty() && !is_same_place(options.out, named_folder)) {
    refuse_input("--resume: the run in ", named_folder, " continues there, not in --out ",
                 options.out, ". Leave --out out, or copy the folder and resume the copy.");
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
  return concat_text(shell_quoted(program), ' ', spec_of(options.command).name, " --resume ",
                     shell_quoted(fs::absolute(options.out)));
}

}  // namespace coppice::app
