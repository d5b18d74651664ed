#include "apps/commands/same_options.h"

#include <algorithm>
#include <array>
#include <variant>

#include "apps/options/option_table.h"
#include "apps/version.h"
#include "base/text.h"
#include "dist/agreement.h"

namespace coppice::app {
namespace {

// What may rightly differ from one machine to the next. So may the path of any file or folder.
constexpr auto kOwnToAMachine =
    std::to_array<std::string_view>({"devices", "interface", "max-restarts", "memory-limit",
                                     "prefetch", "threads", "timeout", "workers"});
constexpr auto kPaths = std::to_array<std::string_view>({"FILE", "FOLDER", "PATH"});

struct ValueText {
  std::string operator()(std::monostate) const { return "not given"; }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(const auto& value) const { return fmt::to_string(value); }
  std::string operator()(const std::vector<double>& values) const {
    std::vector<std::string> words(values.size());
    std::ranges::transform(values, words.begin(), shortest_decimal);
    return join(words, " ");
  }
};

}  // namespace

void require_same_options(dist::ProcessGroup& group, const Options& options) {
  std::string lines = fmt::format("Coppice {}\n{}\n", kVersion, spec_of(options.command).name);
  for (const OptionSpec& option : all_options()) {
    if (!option.applies_to(options.command) ||
        std::ranges::count(kOwnToAMachine, option.name) > 0 ||
        std::ranges::count(kPaths, option.value) > 0) {
      continue;
    }
    lines += fmt::format("--{} {}\n", option.name, std::visit(ValueText(), option.get(options)));
  }
  dist::require_same_on_all_ranks(group, "the options", lines);
}

}  // namespace coppice::app
