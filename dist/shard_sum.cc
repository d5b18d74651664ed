#include "dist/shard_sum.h"

#include "dist/shard_tree.h"
#include "dist/tree_sum.h"

namespace coppice::dist {

ShardSum::ShardSum(const Tensor& term, int64_t shards, const ProcessGroup& group)
    : term_(term), shards_(shards), own_(Range{0, shards}.part(group.rank(), group.size())) {
  for (int64_t shard = own_.begin; shard < own_.end; ++shard) {
    if (subtrees_before(shard) > spares_.size()) {
      spares_.push_back(term.empty_like(term.dtype(), Purpose::kGradients));
    }
  }
}

size_t ShardSum::subtrees_before(int64_t shard) const {
  return subtrees_within({own_.begin, shard}, shards_).size();
}

size_t ShardSum::merge(int64_t shard) const {
  const size_t others = subtrees_before(shard + 1) - 1;
  for (size_t held = subtrees_before(shard); held > others; --held) {
    term_.add_in_place(spares_[held - 1]);
  }
  return others;
}

void ShardSum::set_aside(int64_t shard) const { spares_[merge(shard)].copy_from(term_); }

Work ShardSum::start(ProcessGroup& group) const {
  std::vector<Tensor> terms = spares_;
  terms.resize(merge(own_.end - 1));
  terms.push_back(term_);
  return start_tree_sum(group, terms, shards_);
}

}  // namespace coppice::dist
