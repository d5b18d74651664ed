#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "base/ledger.h"
#include "base/range.h"
#include "tensor/cpu/sparse_layout.h"

namespace coppice::cpu {

// A layer's live weights, listed in the order in which the sparse loops want them. It is made once
// for each mask, shape and direction, and holds no values.
class SparsePlan {
 public:
  // `live` has a bit for each weight.
  SparsePlan(const Ledger& ledger, const ConvLayer& layer, SparseLayout layout,
             std::span<const uint64_t> live);

  const SparseLayout& layout() const { return layout_; }
  // Each listed weight's index among all the layer's weights.
  const std::vector<uint32_t>& places() const { return places_; }
  int64_t largest_block() const { return largest_block_; }

  // Calls body(block, index of its first weight, whether it is the first block). The first block
  // has a segment for every target, even an empty one, so that it can overwrite what the others add
  // to.
  template <class Body>
  void for_each_block(const Body& body) const {
    for (const auto& [segments, weights] : blocks_) {
      body(SparseBlock{segments_.data() + segments.begin, segments.size(),
                       sources_.data() + weights.begin, weights.size()},
           weights.begin, segments.begin == 0);
    }
  }

 private:
  struct Block {
    Range segments;
    Range weights;
  };

  SparseLayout layout_;
  std::vector<Block> blocks_;
  std::vector<Segment> segments_;
  std::vector<uint32_t> sources_;
  std::vector<uint32_t> places_;
  int64_t largest_block_ = 0;
  Ledger::Entry entry_;
};

// Calls body(index) for each bit that is set.
template <class Body>
void for_each_set_bit(std::span<const uint64_t> bits, const Body& body) {
  for (size_t word = 0; word < bits.size(); ++word) {
    for (uint64_t rest = bits[word]; rest != 0; rest &= rest - 1) {
      body(static_cast<uint32_t>(word * 64 + std::countr_zero(rest)));
    }
  }
}

int64_t count_set_bits(std::span<const uint64_t> bits);

}  // namespace coppice::cpu
