#include "data/formats/folder_outputs.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "data/formats/folder_listing.h"

namespace coppice::data {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestSearch = 6;
constexpr int kMostFilesSearched = 1000;  // In each folder.

bool is_there(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

bool is_same(const fs::path& a, const fs::path& b) {
  std::error_code error;
  return fs::equivalent(a, b, error);
}

// What a folder holds, at any depth. Each outweighs those before it.
enum class Contents { kNeither, kOutputs, kImages };

// It ends at the first image, so a class costs next to nothing. What cannot be searched counts as
// images, and is named when it is listed.
Contents contents_of(const fs::path& folder, int depth = 0) {
  if (is_run_folder(folder)) return Contents::kOutputs;
  std::error_code error;
  fs::directory_iterator entries(folder, error);
  if (error || depth > kDeepestSearch) return Contents::kImages;
  // A run that is refused leaves its lock. A report's plots lie in a folder of the page's name.
  const bool is_output = is_there(folder / "lock") || is_there(folder.native() + ".html");
  Contents found = is_output ? Contents::kOutputs : Contents::kNeither;
  int other_files = 0;
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    if (is_hidden(name)) continue;
    if (entry.is_directory(error)) {
      found = std::max(found, contents_of(entry, depth + 1));
    } else if (is_image(folder, name)) {
      found = Contents::kImages;
    } else {
      ++other_files;
    }
    if (found == Contents::kImages || other_files > kMostFilesSearched) break;
  }
  return found;
}

// `out` need not exist yet.
bool leads_to(const fs::path& folder, const std::string& out) {
  std::error_code error;
  for (fs::path path = fs::weakly_canonical(fs::absolute(out, error), error);
       path.has_relative_path(); path = path.parent_path()) {
    if (is_same(path, folder)) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> list_data_folders(const std::string& folder, const std::string& out) {
  const bool is_itself_a_run = is_run_folder(folder);
  std::vector<std::string> kept;
  for (const std::string& name : list_subfolders(folder)) {
    const std::string path = fmt::format("{}/{}", folder, name);
    const Contents contents = contents_of(path);
    const bool holds_out = !out.empty() && leads_to(path, out);
    if (holds_out && is_there(out) && contents_of(out) == Contents::kImages) {
      refuse_fmt("--out {}: holds images of the data. Give the run a folder of its own.", out);
    }
    const bool is_for_runs = name == "runs" || holds_out || is_itself_a_run;
    if (contents == Contents::kImages || (contents == Contents::kNeither && !is_for_runs)) {
      kept.push_back(name);
    }
  }
  return kept;
}

}  // namespace coppice::data
