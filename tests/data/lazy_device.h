#pragma once

#include <memory>

#include "tensor/runtime.h"

namespace coppice::test {

// The reference device, made as asynchronous as the Stream contract allows: queued work runs only
// when the host, or another stream, waits for it. A missing wait then gives wrong values every
// time.
std::unique_ptr<Device> lazy_device(const Ledger& ledger);

}  // namespace coppice::test
