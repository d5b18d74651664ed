#pragma once

#include "tensor/backend/backend.h"
#include "tensor/runtime.h"

namespace coppice {

// Every kernel, written to be obviously right rather than fast: it widens its operands to fp64,
// computes with Eigen on the calling thread, and rounds when it stores. Integers and copies stay
// exact. It keeps no state between calls.
Backend reference_backend();

// A host device, named "reference", that runs reference_backend().
DeviceFactory reference_device();

}  // namespace coppice
