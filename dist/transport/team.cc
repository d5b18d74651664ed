#include "dist/transport/team.h"

#include <algorithm>
#include <set>

#include "base/text.h"

namespace coppice::dist {
namespace {

std::string name_of(const std::vector<int>& ranks) {
  std::string list;
  for (const int rank : ranks) list += fmt::format("{}{}", list.empty() ? "" : ", ", rank);
  if (ranks.size() <= 8) return " of the group of ranks " + list;
  // The hash keeps apart two groups that begin and end alike.
  return fmt::format(" of the group of ranks {}, {}, ..., {} ({} in all, #{:x})", ranks[0],
                     ranks[1], ranks.back(), ranks.size(),
                     static_cast<uint32_t>(std::hash<std::string>()(list)));
}

}  // namespace

Team::Team(std::vector<int> world_ranks, int own_world_rank, int world_size)
    : ranks(std::move(world_ranks)),
      place(static_cast<int>(std::ranges::find(ranks, own_world_rank) - ranks.begin())) {
  if (size() < world_size || !std::ranges::is_sorted(ranks)) name = name_of(ranks);
  for (int stride = 1; stride < size(); stride *= radix()) {
    std::set<int> partners;
    for (int distance = stride; distance < std::min(stride * radix(), size()); distance += stride) {
      partners.insert({neighbour(distance), neighbour(-distance)});
    }
    rounds.emplace_back(partners.begin(), partners.end());
  }
}

}  // namespace coppice::dist
