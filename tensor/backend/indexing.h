#pragma once

#include <cstdint>

#include "base/error.h"
#include "tensor/backend/view.h"

// `index` is int64 [outer, m, inner] with any strides, so that one list can serve whole rows. An
// index outside [0, n) touches no memory, and is an Error: at once on the host, or when an
// asynchronous device is next waited for. `op` is a string literal that names the caller.
namespace coppice::kernel {

class IndexingKernels;

// output[o, j, i] = input[o, index[o, j, i], i], for `input` [outer, n, inner] of any dtype.
struct Gather {
  using Family = IndexingKernels;
  const char* op;
  View input;
  View index;
  View output;
};

// output[o, index[o, j, i], i] += input[o, j, i], in order of j, for `output` [outer, n, inner].
// Both are fp32, or both fp64.
struct ScatterAdd {
  using Family = IndexingKernels;
  const char* op;
  View input;
  View index;
  View output;
};

// output[o, index[o, j, i], i] = input[o, j, i], in order of j, so the last of equal indices wins.
// Both have any one dtype.
struct Scatter {
  using Family = IndexingKernels;
  const char* op;
  View input;
  View index;
  View output;
};

// Place j of a resampled axis lies at j * step + offset on the original one: see taps_of().
struct Sampling {
  bool is_linear;
  double step;
  double offset;
};

// Resamples `input` [outer, n, inner] into `output` [outer, m, inner], with n, m > 0. Both are
// fp32, or both fp64. `transposed` makes it the backward: it reads m places, and writes n.
struct Resample {
  using Family = IndexingKernels;
  Sampling sampling;
  bool transposed;
  View input;
  View output;
};

[[noreturn]] inline void fail_on_index(const char* op, int64_t index, int64_t size) {
  fail(op, ": index ", index, " is outside an axis of size ", size);
}

class IndexingKernels {
 public:
  virtual ~IndexingKernels() = default;
  virtual void run(const Gather& call) = 0;
  virtual void run(const ScatterAdd& call) = 0;
  virtual void run(const Scatter& call) = 0;
  virtual void run(const Resample& call) = 0;
};

}  // namespace coppice::kernel
