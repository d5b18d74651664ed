#include "apps/report/report.h"

#include <cstdio>
#include <filesystem>
#include <fstream>

#include "apps/cli/options.h"
#include "apps/report/chart.h"
#include "apps/report/methods.h"
#include "apps/report/page.h"
#include "apps/report/plots.h"
#include "apps/report/run_record.h"
#include "base/error.h"
#include "base/file.h"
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
                         double within) {
  const std::vector<Method> methods = group_by_method(read_runs(folders));
  check_destination(page);
  const std::vector<Chart> charts = plots_of(methods);
  replace_file(page, page_of(methods, charts, within));
  const std::string plots = plots_folder(page);
  make_folder(plots);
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

}  // namespace coppice::app
