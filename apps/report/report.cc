#include "apps/report/report.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/report/chart.h"
#include "apps/report/level_table.h"
#include "apps/report/methods.h"
#include "apps/report/page.h"
#include "apps/report/plots.h"
#include "apps/report/run_record.h"
#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

bool is_report(const std::string& page) {
  std::string start(256, '\0');
  std::ifstream(page).read(start.data(), std::ssize(start));
  return start.find(kPageMark) != start.npos;
}

void check_destination(const std::string& page) {
  std::error_code error;
  if (!page.ends_with(".html") || !fs::is_directory(fs::absolute(page).parent_path(), error)) {
    refuse_fmt("--page {}: give a name that ends in .html, in a folder that exists.", page);
  }
  if (is_report(page)) return;
  const std::string plots = plots_folder(page);
  const bool has_other_files = fs::exists(plots, error) && !fs::is_empty(plots, error);
  if (!fs::exists(page, error) && !has_other_files) return;
  refuse_fmt(
      "{}: is no part of a report, and is not overwritten. Move it, or run 'report' with another "
      "--page.",
      has_other_files ? plots : page);
}

// Commas have parted the items, but a new name may have some too.
std::vector<std::string> renames_in(const std::string& list) {
  std::vector<std::string> renames;
  for (const std::string& part : split(list, ',')) {
    if (part.find('=') != part.npos || renames.empty()) {
      renames.push_back(part);
    } else {
      renames.back() += ',' + part;
    }
  }
  return list.empty() ? std::vector<std::string>() : renames;
}

void rename_runs(const std::string& rename, std::vector<RunRecord>& runs) {
  const size_t equals = rename.rfind('=');  // A folder's name may have one too.
  if (equals == rename.npos || equals == 0 || equals + 1 == rename.size()) {
    refuse_fmt("--rename {}: give OLD=NEW, as in --rename rigl=RigL.", rename);
  }
  const std::string old = rename.substr(0, equals);
  const auto is_called_so = [&](const RunRecord& run) { return run.fact("options.name") == old; };
  const bool is_name = std::ranges::any_of(runs, is_called_so);
  std::error_code error;
  const std::string folder = fs::canonical(old, error) / "";
  bool is_found = false;
  for (RunRecord& run : runs) {
    const bool is_in_folder = !error && (fs::canonical(run.path) / "").native().starts_with(folder);
    if (is_name ? !is_called_so(run) : !is_in_folder) continue;
    run.name = rename.substr(equals + 1);
    is_found = true;
  }
  if (is_found) return;
  refuse_fmt("--rename {}: no run here has that --name or method, or is in that folder.", old);
}

std::string summary_of_methods(const std::vector<Method>& methods, double within) {
  std::vector<std::string> lines = leaks_of(methods);
  for (const Method& method : methods) {
    lines.push_back(fmt::format("{}: {}", method.name, finding_of(method, within)));
    for (const auto& [repeat, counted] : method.repeats)
      lines.push_back(fmt::format("{} is left out: it repeats {}.", repeat, counted));
  }
  return join(lines, "\n");
}

}  // namespace

std::string plots_folder(const std::string& page) { return fs::path(page).replace_extension(); }

std::string write_report(const std::vector<std::string>& folders, const std::string& page,
                         double within, const std::string& renames) {
  std::vector<RunRecord> runs = read_runs(folders);
  for (const std::string& rename : renames_in(renames)) rename_runs(rename, runs);
  const std::vector<Method> methods = group_by_method(std::move(runs));
  check_destination(page);
  const std::vector<Chart> charts = plots_of(methods);
  replace_file(page, page_of(methods, charts, within));
  const std::string plots = plots_folder(page);
  make_folder(plots);
  for (const char* file : {"accuracy-top", "accuracy-flops-top", "accuracy-cost-top"}) {
    // More seeds may leave no need for these.
    for (const char* ending : {"csv", "svg"})
      fs::remove(fmt::format("{}/{}.{}", plots, file, ending));
  }
  for (const Chart& chart : charts) {
    replace_file(fmt::format("{}/{}.csv", plots, chart.file), chart.csv());
    replace_file(fmt::format("{}/{}.svg", plots, chart.file), chart.svg());
  }
  return summary_of_methods(methods, within);
}

void write_own_report(const std::string& folder) {
  try {
    write_report({folder}, folder + "/report.html", ExperimentOptions().within);
  } catch (const InputError& error) {
    // A file that its user has edited must not turn a finished run into a failed one.
    std::fprintf(stderr, "warning: no report: %s\n", error.what());
  }
}

std::pair<int64_t, std::string> chosen_level(const std::string& run_folder, double within) {
  const Method method = group_by_method({read_run(run_folder)}).at(0);
  if (method.level_count() == 0)
    refuse_fmt("{}: has no finished level yet. Resume it.", run_folder);
  return {method.sparsest_match(within, 1).value_or(0), summary_of_methods({method}, within)};
}

std::string summary_of(const std::vector<std::string>& folders, double within) {
  return summary_of_methods(group_by_method(read_runs(folders)), within);
}

std::string comparison_of(const std::string& folder, double within) {
  const std::vector<Method> methods = group_by_method(read_runs({folder}));
  return fmt::format(
      "{}\n\n{} Cost is all the training that a level needed, in dense epochs.\n\n{}",
      aligned_table(table_of(methods, within).rows), basis_of(methods),
      summary_of_methods(methods, within));
}

}  // namespace coppice::app
