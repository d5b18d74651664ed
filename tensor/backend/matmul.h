#pragma once

#include "tensor/backend/view.h"

namespace coppice::kernel {

class MatmulKernels;

// output [batch, m, n] = a [batch, m, k] x b [batch, k, n]; zeros when k = 0.
// Each matrix of `a` and `b` is row-major or transposed with no gaps: its two strides are exactly
// (columns, 1) or (1, rows). Their batch strides are free, and may be 0. `a` and `b` have one
// floating dtype; `output` has that dtype or its accumulator's.
//
// The masks are optional, bool, and for a batch of one. A back end may use them to skip work.
struct Matmul {
  using Family = MatmulKernels;
  View a;
  View b;
  View output;
  View b_mask;       // Laid out like `b`, which must be 0 where this is false.
  View output_mask;  // Where this is false, the output is either 0 or its true value.
};

class MatmulKernels {
 public:
  virtual ~MatmulKernels() = default;
  virtual void run(const Matmul& call) = 0;
};

}  // namespace coppice::kernel
