#include "dist/postmortem/attempt_record.h"

#include <ctime>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace coppice::dist {
namespace {

namespace fs = std::filesystem;

// In order of name. None if the folder cannot be read.
std::set<fs::path> files_in(const std::string& folder, const char* prefix, const char* extension) {
  std::set<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    const fs::path& path = file->path();
    if (path.filename().native().starts_with(prefix) && path.extension() == extension) {
      paths.insert(path);
    }
  }
  return paths;
}

// Names sort by time, which tells an attempt's reports from those of earlier ones.
std::string report_name(int64_t time) {
  const std::time_t seconds = time / 1000;
  std::tm parts{};
  char text[64];
  gmtime_r(&seconds, &parts);
  std::strftime(text, sizeof text, "failure-%Y%m%d-%H%M%S.", &parts);
  return fmt::format("{}{}Z.txt", text, std::to_string(1000 + time % 1000).substr(1));
}

}  // namespace

AttemptRecord AttemptRecord::latest_in(const std::string& folder, int64_t since) {
  AttemptRecord attempt{.folder = folder};
  std::multimap<int64_t, std::shared_ptr<const RankState>, std::greater<>> by_start;
  for (const fs::path& path : files_in(folder, "rank-", ".state")) {
    try {
      const std::shared_ptr<const RankState> state = read_rank_state(path);
      if (!state || state->alive_at < since) continue;
      by_start.emplace(state->started_at, state);
      std::error_code error;
      const fs::path target = fs::read_symlink(path, error);
      if (!error) attempt.folder = target.parent_path();
    } catch (const InputError& error) {
      attempt.unreadable.emplace_back(error.what());
    }
  }
  // The ranks of one attempt were alive together, and each attempt was over before the next began.
  for (const auto& [start, state] : by_start) {
    const RankState& newest = *by_start.begin()->second;
    const bool has_same_launcher =
        state->launcher.pid != 0 && state->launcher.pid == newest.launcher.pid && since != 0;
    if (state->size != newest.size) continue;
    if (state->alive_at < attempt.started_at && !has_same_launcher) continue;
    attempt.states.emplace(state->rank, state);
    attempt.started_at = start;
  }
  return attempt;
}

const RankState* AttemptRecord::state_of(int64_t rank) const {
  const auto found = states.find(rank);
  return found == states.end() ? nullptr : found->second.get();
}

std::string AttemptRecord::stored_reports() const {
  std::string text;
  for (const fs::path& path : files_in(folder, "failure-", ".txt")) {
    if (path.filename() > report_name(started_at)) text += read_file(path, 16 << 20);
  }
  return text;
}

std::string AttemptRecord::store_report(const std::string& text) const {
  const std::string path =
      fmt::format("{}/{}", folder, report_name(std::max(wall_time(), started_at + 1)));
  replace_file(path, text);
  return path;
}

}  // namespace coppice::dist
