#pragma once

#include <cstdint>
#include <vector>

#include "tensor/tensor.h"

namespace coppice::dist {

// Moves chosen places of a flat tensor into a shorter one, and back. Neither way reads a value back
// or changes a bit, so both can be captured.
class LivePacking {
 public:
  // `places` rise, and lie within `flat`, which is fp32 or fp64.
  LivePacking(const Tensor& flat, const std::vector<int64_t>& places);

  const Tensor& packed() const { return packed_; }
  void pack() const;
  // The places that were not chosen become zero.
  void unpack() const;

 private:
  Tensor flat_;
  Tensor places_;
  Tensor store_;    // `packed_`, and then one zero.
  Tensor packed_;   // A view.
  Tensor sources_;  // For each place of `flat_`, its own in `store_`. Not on the host.
};

}  // namespace coppice::dist
