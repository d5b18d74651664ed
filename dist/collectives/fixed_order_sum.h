#pragma once

#include <cstdint>
#include <vector>

#include "base/range.h"
#include "dist/collectives/process_group.h"

// A step's batch is cut into S shards, and each gives one term of a sum. The terms are added as a
// binary tree: all of them are the sum of their two halves, and so on down. For five it is ((0 + 1)
// + 2) + (3 + 4). The tree follows from S alone, so it rounds alike whichever rank does which
// addition.

namespace coppice::dist {

// The largest subtrees that lie within `part`, from left to right. They cover it, and they are as
// far as a rank that holds those shards can get alone. There are at most 2 log2(S) of them.
std::vector<Range> subtrees_within(const Range& part, int64_t shards);

// An all-reduce that adds in that order. The ranks own the shards in nearly equal
// runs, and each passes the flat, floating sums of its subtrees_within() that run. The last of them
// receives the result, and the others are spoilt.
//
// A ring adds on the way, in an order that depends on the ranks. Here the terms only move: chunk r
// of each goes straight to rank r, which finishes the tree for that chunk and sends it to all. With
// one term for each rank, that is as many bytes as the ring sends.
//
// bf16 terms travel as bf16, are added in fp32, and are rounded once.
Work start_tree_sum(ProcessGroup& group, const std::vector<Tensor>& terms, int64_t shards);

// Sums one flat tensor over the shards of a step, in that order. The caller writes
// each of its rank's shards' terms to that tensor in turn. A term waits in a spare copy until its
// sibling comes, like a carry in a binary counter, so k shards need about log2(k) spares.
class FixedOrderSum {
 public:
  FixedOrderSum(const Tensor& term, int64_t shards, const ProcessGroup& group);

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
