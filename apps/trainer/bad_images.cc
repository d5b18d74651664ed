#include "apps/trainer/bad_images.h"

#include <cstdio>
#include <set>

#include "base/text.h"

namespace coppice::app {

std::function<void(const data::SkippedSample&)> bad_image_namer(const Rank& rank) {
  constexpr size_t kMostNamed = 100;
  return [&rank, named = std::set<int64_t>()](const data::SkippedSample& sample) mutable {
    if (named.size() == kMostNamed || !named.insert(sample.index).second) return;
    std::string warning = "warning: skipped " + sample.cause;
    if (named.size() == kMostNamed) warning += "\nwarning: more bad images are counted, not named";
    if (rank.is_leader()) return rank.console.print(warning);
    std::fprintf(stderr, "%s\n", warning.c_str());
  };
}

void report_skipped_count(const Rank& rank, const data::Loader& loader, std::string_view what) {
  if (rank.options.bad_images != "skip") return;
  const Tensor total = Tensor::full(rank.runtime, {1}, static_cast<double>(loader.skipped_count()),
                                    {DType::kFloat64});
  rank.group.all_reduce(total);
  if (const auto count = static_cast<int64_t>(total.item()); count > 0) {
    rank.console.print(fmt::format("skipped {} bad {}{}", with_commas(count), what,
                                   count == 1 ? " image" : " images"));
  }
}

}  // namespace coppice::app
