#pragma once

#include <cstdint>
#include <vector>

#include "tensor/tensor.h"

namespace coppice {

// Under Autocast, each convolution and matrix product rounds its weight to bf16, and on a GPU the
// launch costs more than the work. While this lives, they find these weights rounded already, all
// by one launch.
class RoundedWeights {
 public:
  // Whether that pays now, and no other is alive.
  static bool are_wanted(Runtime& runtime);
  // The rounded copy of `tensor` if `dtype` is bf16 and there is one, or else `tensor` itself.
  static Tensor find(const Tensor& tensor, DType dtype);

  RoundedWeights(Runtime& runtime, const std::vector<Tensor>& weights);
  RoundedWeights(const RoundedWeights&) = delete;
  RoundedWeights& operator=(const RoundedWeights&) = delete;
  ~RoundedWeights();

 private:
  struct Entry {
    Tensor weight;
    int64_t version;
    Tensor rounded;
  };

  const RoundedWeights*& current_;  // The runtime's.
  std::vector<Entry> entries_;
};

}  // namespace coppice
