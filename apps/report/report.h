#pragma once

#include <string>
#include <utility>
#include <vector>

// A folder may hold one run, or several in folders of their own. `within` is how many points of
// top-1 a level may lose, and still match the dense one.
namespace coppice::app {

// Writes `page`, and each plot's SVG and CSV into plots_folder(page). Only an earlier report is
// ever replaced. `renames` is as --rename has it. Returns what summary_of() gives.
std::string write_report(const std::vector<std::string>& folders, const std::string& page,
                         double within, const std::string& renames = "");
// FOLDER/report.html
void write_own_report(const std::string& folder);
// "a/methods" for "a/methods.html".
std::string plots_folder(const std::string& page);

// The level of one run that its report names, or else the sparsest match that it took from its
// parent, or else level 0; and what summary_of() gives. Throws InputError if the run has finished
// none.
std::pair<int64_t, std::string> chosen_level(const std::string& run_folder, double within);

// A line for each method, and for test images that were trained on.
std::string summary_of(const std::vector<std::string>& folders, double within);
// The table of all methods' levels, and then that.
std::string comparison_of(const std::string& folder, double within);

}  // namespace coppice::app
