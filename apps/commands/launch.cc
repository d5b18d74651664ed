#include "apps/commands/launch.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "apps/options/launch_flags.h"
#include "apps/trainer/devices.h"
#include "base/error.h"
#include "dist/launch/cores.h"
#include "dist/launch/variables.h"

namespace coppice::app {
namespace {

int count_ranks(const std::string& word) {
  if (word == "cpu") return std::min(dist::usable_cores(), dist::kMaxRanks);
  const CudaSurvey& survey = survey_gpus();
  if (!survey.cards.empty()) return static_cast<int>(survey.cards.size());
  if (word == "gpu") refuse_input("--nproc-per-node gpu: ", survey.why_no_cards);
  return count_ranks("cpu");
}

// Holds the logs for which no folder was given, and goes unless it is kept.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    const std::string parent = dist::has_variable("TMPDIR") ? dist::variable("TMPDIR") : "/tmp";
    path_ = parent + "/coppice-launch-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr) {
      refuse_input(parent, ": cannot create a folder for the logs: ", system_message(errno),
                   ". Give --log-dir.");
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
  if (!request.ranks_word.empty()) request.options.ranks = count_ranks(request.ranks_word);
  if (!request.options.log_folder.empty()) return dist::supervise(request.command, request.options);

  TemporaryFolder logs;
  request.options.log_folder = logs.path();
  request.options.on_failure = [&logs] { logs.keep(); };
  return dist::supervise(request.command, request.options);
}

}  // namespace coppice::app
