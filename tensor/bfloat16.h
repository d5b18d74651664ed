#pragma once

#include <cstdint>
#include <cstring>

#include "tensor/scalar_function.h"

namespace coppice {

// The upper half of a float. A storage format only: arithmetic happens in fp32.
struct BFloat16 {
  BFloat16() = default;

  // Rounds to nearest, ties to even. A NaN stays a NaN.
  COPPICE_SCALAR explicit BFloat16(float value) {
    uint32_t wide = 0;
    memcpy(&wide, &value, sizeof wide);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    const uint32_t rounded = wide + 0x7fffU + ((wide >> 16) & 1U);
    bits = static_cast<uint16_t>((is_nan ? wide | 0x00400000U : rounded) >> 16);
  }

  COPPICE_SCALAR operator float() const {
    const uint32_t wide = static_cast<uint32_t>(bits) << 16;
    float value = 0;
    memcpy(&value, &wide, sizeof value);
    return value;
  }

  uint16_t bits;
};

}  // namespace coppice
