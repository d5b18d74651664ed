#include "dist/shard_tree.h"

namespace coppice::dist {

std::vector<Range> subtrees_within(const Range& part, int64_t shards) {
  std::vector<Range> found;
  for (int64_t next = part.begin; next < part.end; next = found.back().end) {
    Range node{0, shards};
    while (node.begin != next || node.end > part.end) {
      node = node.part(next < node.part(0, 2).end ? 0 : 1, 2);
    }
    found.push_back(node);
  }
  return found;
}

}  // namespace coppice::dist
