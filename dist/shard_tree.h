#pragma once

#include <cstdint>
#include <vector>

#include "base/range.h"

// The order in which the terms of S shards are added: all of them are the sum of their two halves,
// and so on down. For five it is ((0 + 1) + 2) + (3 + 4). The tree follows from S alone, so it
// rounds alike whichever rank does which addition.
namespace coppice::dist {

// The largest subtrees that lie within `part`, from left to right. They cover it, and they are as
// far as a rank that holds those shards can get alone. There are at most 2 log2(S) of them.
std::vector<Range> subtrees_within(const Range& part, int64_t shards);

}  // namespace coppice::dist
