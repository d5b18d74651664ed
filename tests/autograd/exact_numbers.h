#pragma once

#include "tensor/runtime.h"

namespace coppice::test {

// Checks that ops lose no digit of int64 or fp64 operands on this runtime's device.
void expect_exact_numbers(Runtime& runtime);

}  // namespace coppice::test
