#pragma once

#include <cstdint>
#include <vector>

#include "dist/process_group.h"

namespace coppice::dist {

// An all-reduce that adds in the order of shard_tree.h. The ranks own the shards in nearly equal
// runs, and each passes the flat, floating sums of its subtrees_within() that run. The last of them
// receives the result, and the others are spoilt.
//
// A ring adds on the way, in an order that depends on the ranks. Here the terms only move: chunk r
// of each goes straight to rank r, which finishes the tree for that chunk and sends it to all. With
// one term for each rank, that is as many bytes as the ring sends.
//
// bf16 terms travel as bf16, are added in fp32, and are rounded once.
Work start_tree_sum(ProcessGroup& group, const std::vector<Tensor>& terms, int64_t shards);

}  // namespace coppice::dist
