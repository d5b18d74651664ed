#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "apps/cli/launch_flags.h"
#include "apps/commands/commands.h"
#include "apps/train/devices.h"
#include "base/error.h"
#include "base/text.h"
#include "dist/rendezvous/launchers.h"
#include "dist/system/environment.h"
#include "dist/system/limits.h"

namespace coppice::app {
namespace {

int count_ranks(const std::string& word) {
  if (word == "cpu") return std::min(dist::usable_cores(), dist::kMaxRanks);
  const CudaSurvey& survey = survey_gpus();
  if (!survey.cards.empty()) return static_cast<int>(survey.cards.size());
  if (word == "gpu") refuse_fmt("--nproc-per-node gpu: {}", survey.why_no_cards);
  return count_ranks("cpu");
}

// With no word on the nodes, each launcher that another has started would run the whole job.
void require_only_launcher() {
  const std::optional<dist::Membership> outer = dist::read_placement();
  if (!outer || outer->size == 1) return;
  refuse_fmt(
      "launch: by {}, this launcher is one of {}. For one job, give --nnodes {} and "
      "--rdzv-endpoint HOST. For a separate job under each, give --standalone.",
      outer->launcher, outer->size, outer->size);
}

// Every machine sees a run's folder, if the program is one of ours and names it.
std::vector<std::string> run_folders_in(const std::vector<std::string>& command) {
  std::vector<std::string> folders;
  for (size_t i = 1; i < command.size(); ++i) {
    for (const std::string flag : {"--out", "--output-dir", "--resume"}) {
      if (command[i - 1] == flag && !command[i].starts_with('-')) folders.push_back(command[i]);
      if (command[i].starts_with(flag + '=')) folders.push_back(command[i].substr(flag.size() + 1));
    }
  }
  return folders;
}

// Holds the logs for which no folder was given, and goes unless it is kept.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    const std::string parent = dist::has_variable("TMPDIR") ? dist::variable("TMPDIR") : "/tmp";
    path_ = parent + "/coppice-launch-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr) {
      refuse_fmt("{}: cannot create a folder for the logs: {}. Give --log-dir.", parent,
                 system_message(errno));
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    if (!is_kept_) std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  void keep() { is_kept_ = true; }

 private:
  std::string path_;
  bool is_kept_ = false;
};

}  // namespace

int launch_command(const std::vector<std::string>& arguments, const std::string& program) {
  LaunchRequest request = parse_launch_flags(arguments);
  if (request.asks_for_help) {
    std::fputs(launch_help(program).c_str(), stdout);
    return 0;
  }
  if (!request.is_node_count_given) require_only_launcher();
  request.options.shared_folders = run_folders_in(request.command);
  request.options.shared_folders.push_back(request.options.log_folder);
  if (!request.ranks_word.empty()) request.options.ranks = count_ranks(request.ranks_word);
  if (!request.options.log_folder.empty()) return dist::supervise(request.command, request.options);

  TemporaryFolder logs;
  request.options.log_folder = logs.path();
  request.options.on_failure = [&logs] { logs.keep(); };
  return dist::supervise(request.command, request.options);
}

}  // namespace coppice::app
