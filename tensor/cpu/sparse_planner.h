#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "tensor/cpu/context.h"
#include "tensor/cpu/sparse_plan.h"

namespace coppice::cpu {

// Decides which layers run sparse, and keeps their plans. Masks change in place, even under a
// captured step, so each use compares the mask with the bits that the plans were made from. That
// reads a byte for each weight, and nobody has to announce a change.
class SparsePlanner {
 public:
  explicit SparsePlanner(Context& context) : context_(context) {}

  // Null if there is no mask, or the dense way is faster. The answer depends on the shape, the
  // number of live weights and the instruction set alone. Valid until the next call.
  const SparsePlan* plan(const ConvLayer& layer, Direction direction, const View& mask);

 private:
  using Key = std::array<int64_t, 15>;

  struct Known {
    std::vector<uint64_t> bits;
    std::map<Key, std::unique_ptr<SparsePlan>> plans;  // Null for dense.
    Ledger::Entry entry;
  };

  Known& refresh(const View& mask);

  Context& context_;
  std::map<const void*, Known> masks_;
};

}  // namespace coppice::cpu
