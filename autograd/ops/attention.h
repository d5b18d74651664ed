#pragma once

#include <cstdint>

#include "autograd/variable.h"

// softmax(query x transpose(key) / sqrt(depth)) x value, for each head. The scores exist for a few
// samples at a time, and backward computes them again. Under Autocast the products run in bf16,
// while the scores and their softmax are fp32.
namespace coppice {

// Of `query` [N, heads, queries, depth], `key` [N, heads, keys, depth] and `value`
// [N, heads, keys, width], as [N, heads, queries, width].
Variable attention(const Variable& query, const Variable& key, const Variable& value);

// The same for `packed` [N, tokens, 3 * width], which holds each token's query, key and value side
// by side, each cut into `heads`. The result is [N, tokens, width].
Variable self_attention(const Variable& packed, int64_t heads);

}  // namespace coppice
