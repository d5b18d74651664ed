#pragma once

#include <cstdint>

namespace coppice::cuda {

// Where kernels report an index that is out of range. It lies in mapped host memory, so looking at
// it after a wait costs no transfer. The thread that raises it writes the rest.
struct IndexFault {
  int raised;
  int op;  // From StreamContext::op_number().
  int64_t index;
  int64_t size;
};

}  // namespace coppice::cuda
