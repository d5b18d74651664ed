#include <cctype>
#include <charconv>
#include <cmath>

#include "apps/options/areas/areas.h"
#include "base/text.h"

namespace coppice::app {

std::span<const OptionSpec> diagnosis_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"timeout", "SECONDS", &Options::timeout, kWithRanks,
     "How long a job may make no progress before it is ended", 1, 1e6},
    {"memory-limit", "SIZE", &Options::memory_limit, kWithRanks,
     "Host memory, such as 12G, at which a rank ends with an error instead of being killed"},
    {"trace", "", &Options::trace, kWithSteps,
     "Write trace.json, a timeline of all ranks' first steps, and print a summary", 0, 0, false},
    {"trace-steps", "N", &Options::trace_steps, kWithSteps, "How many", 1, 1e6, false},
  });
  // clang-format on
  return kOptions;
}

int64_t DiagnosisArea::memory_limit_bytes() const {
  if (memory_limit.empty()) return 0;
  double amount = 0;
  const char* end = memory_limit.data() + memory_limit.size();
  std::string unit;
  for (const char* letter = std::from_chars(memory_limit.data(), end, amount).ptr; letter != end;
       ++letter) {
    if (*letter != ' ') {
      unit += static_cast<char>(std::toupper(static_cast<unsigned char>(*letter)));
    }
  }
  // Powers of 1,024 however they are spelt, as in Slurm and Docker.
  for (const std::string prefix : {"K", "M", "G", "T"}) {
    amount *= 1024;
    const bool is_meant = unit == prefix || unit == prefix + "B" || unit == prefix + "IB";
    if (is_meant && amount >= 1 && amount < 1e18) return std::llround(amount);
  }
  refuse_fmt("--memory-limit: '{}' is not a size. Give one with a unit, such as 800M or 12G.",
             memory_limit);
}

}  // namespace coppice::app
