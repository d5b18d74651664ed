#pragma once

#include <cstdint>
#include <cstring>
#include <iosfwd>
#include <type_traits>

#include "tensor/types/scalar_function.h"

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

// In order of promotion: mixing two gives the later one. kFloat64 is for checks, and is not tuned.
enum class DType { kBool, kUInt8, kInt64, kBFloat16, kFloat32, kFloat64 };

// Calls `visitor` with a value of the C++ type that stores `dtype`.
template <class Visitor>
constexpr decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::kBool: return visitor(bool{});
    case DType::kUInt8: return visitor(uint8_t{});
    case DType::kInt64: return visitor(int64_t{});
    case DType::kBFloat16: return visitor(BFloat16{});
    case DType::kFloat32: return visitor(float{});
    case DType::kFloat64: break;
  }
  return visitor(double{});
}

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return DType::kUInt8;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::kInt64;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::kBFloat16;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else {
    static_assert(std::is_same_v<T, double>, "no dtype is stored as this type");
    return DType::kFloat64;
  }
}

constexpr int64_t size_of(DType dtype) {
  return visit_dtype(dtype, [](auto element) -> int64_t { return sizeof element; });
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::kBFloat16; }

// The dtype in which sums and statistics of `dtype` are kept.
constexpr DType accumulator_of(DType dtype) {
  if (!is_floating(dtype)) return DType::kInt64;
  return dtype == DType::kFloat64 ? dtype : DType::kFloat32;
}

constexpr const char* to_string(DType dtype) {
  constexpr const char* kNames[] = {"bool", "uint8", "int64", "bf16", "fp32", "fp64"};
  return kNames[static_cast<int>(dtype)];
}

// A template, so that this header needs only <iosfwd>.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream,
                                             DType dtype) {
  return stream << to_string(dtype);
}

}  // namespace coppice
