#pragma once

#include <cstdint>
#include <vector>

#include "base/range.h"
#include "dist/process_group.h"

namespace coppice::dist {

// Sums one flat tensor over the shards of a step, in the order of shard_tree.h. The caller writes
// each of its rank's shards' terms to that tensor in turn. A term waits in a spare copy until its
// sibling comes, like a carry in a binary counter, so k shards need about log2(k) spares.
class ShardSum {
 public:
  ShardSum(const Tensor& term, int64_t shards, const ProcessGroup& group);

  // Takes the term of a shard other than this rank's last. The tensor is then free for the next.
  void set_aside(int64_t shard) const;
  // Takes the last term. Once the work is waited for, the tensor holds the sum of all ranks' terms.
  Work start(ProcessGroup& group) const;

 private:
  size_t subtrees_before(int64_t shard) const;
  // Adds to the term the spares that it completes. Returns how many others are still held.
  size_t merge(int64_t shard) const;

  Tensor term_;
  int64_t shards_;
  Range own_;
  std::vector<Tensor> spares_;
};

}  // namespace coppice::dist
