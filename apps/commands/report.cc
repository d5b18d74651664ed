#include <unistd.h>

#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/commands/commands.h"
#include "apps/report/report.h"
#include "base/error.h"
#include "base/text.h"

namespace coppice::app {

int report_command(const std::vector<std::string>& folders, const Options& options) {
  if (folders.empty()) refuse_input("report: needs a run's folder, as in: report runs/sweep");
  std::string page = options.report_file;
  if (page.empty()) page = folders.size() == 1 ? folders[0] + "/report.html" : "report.html";
  Console console(STDOUT_FILENO);
  console.print(write_report(folders, page, options.within, options.renames));
  console.print(
      fmt::format("Wrote {}, and each plot's SVG and CSV in {}", page, plots_folder(page)));
  return 0;
}

}  // namespace coppice::app
