#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

// Number formats and a matrix product, written apart from the product's so as to check it.
namespace coppice::stand_in {

enum class Real { kBFloat16, kFloat, kDouble };

inline size_t SizeOf(Real type) {
  return type == Real::kBFloat16 ? 2 : type == Real::kFloat ? 4 : 8;
}

// Rounds to nearest, ties to even.
inline float KeepMantissaBits(float value, int kept) {
  if (value != value) return std::bit_cast<float>(0x7FFF0000);
  const int dropped = 23 - kept;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
  return std::bit_cast<float>(rounded >> dropped << dropped);
}
inline float RoundToBFloat16(float value) { return KeepMantissaBits(value, 7); }
inline float RoundToTf32(float value) { return KeepMantissaBits(value, 10); }

inline double Load(Real type, const void* data, int64_t index) {
  if (type == Real::kFloat) return static_cast<const float*>(data)[index];
  if (type == Real::kDouble) return static_cast<const double*>(data)[index];
  return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16);
}

inline void Store(Real type, void* data, int64_t index, double value) {
  if (type == Real::kFloat) {
    static_cast<float*>(data)[index] = static_cast<float>(value);
  } else if (type == Real::kDouble) {
    static_cast<double*>(data)[index] = value;
  } else {
    static_cast<uint16_t*>(data)[index] =
        std::bit_cast<uint32_t>(RoundToBFloat16(static_cast<float>(value))) >> 16;
  }
}

// How both libraries write a result: alpha * value + beta * old, with old unread if beta is 0.
struct Blend {
  double alpha, beta;

  // Reads host scalars, which are doubles for double data and floats otherwise.
  static Blend From(const void* alpha, const void* beta, Real data_type);

  void Write(Real type, void* data, int64_t index, double value) const {
    Store(type, data, index, alpha * value + (beta == 0 ? 0 : beta * Load(type, data, index)));
  }
};

// c[m][n] += a[m][k] * b[k][n]. The rows of b and c are contiguous; a has two strides.
template <typename T>
struct Product {
  int64_t m, n, k;
  const T* a;
  int64_t a_row, a_column;
  const T* b;
  int64_t b_row;
  T* c;
  int64_t c_row;
};
void Accumulate(const Product<float>& product);
void Accumulate(const Product<double>& product);

// Poisons both ends of a workspace, as a library that used it would leave it changed.
void Scribble(void* workspace, size_t bytes);

}  // namespace coppice::stand_in
