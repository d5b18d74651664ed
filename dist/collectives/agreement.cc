#include "dist/collectives/agreement.h"

#include <algorithm>
#include <string_view>

#include "base/text.h"

namespace coppice::dist {
namespace {

constexpr size_t kLongestQuote = 200;

std::string quote_line(std::string_view text, size_t start) {
  if (start == text.size()) return start == 0 ? "nothing" : "nothing more";
  const std::string_view line = text.substr(start, text.find('\n', start) - start);
  return fmt::format("'{}{}", line.substr(0, kLongestQuote),
                     line.size() > kLongestQuote ? "...'" : "'");
}

}  // namespace

void require_same_on_all_ranks(ProcessGroup& group, const std::string& what,
                               const std::string& value) {
  const std::vector<std::string> values = group.all_gather_text(what, value);
  const std::string& first = values.front();
  for (int rank = 1; rank < group.size(); ++rank) {
    if (values[rank] == first) continue;
    const std::string_view common(first.begin(), std::ranges::mismatch(first, values[rank]).in1);
    const size_t line_start = common.rfind('\n') + 1;  // 0 if there is none.
    fail_fmt("{}: the ranks differ. Rank 0 has {}, but rank {} has {}.", what,
             quote_line(first, line_start), rank, quote_line(values[rank], line_start));
  }
}

}  // namespace coppice::dist
