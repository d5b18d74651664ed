#pragma once

#include "tensor/cpu/simd/vector.h"

// Winograd's transforms along one line. They evaluate and interpolate polynomials at 0, +-a, +-b
// and infinity. These a and b give a quarter of the worst error of the usual 1 and 2, which keeps
// the results within the tolerance of a plain sum.
namespace coppice::cpu::COPPICE_ISA::lines {

inline constexpr float kA = 11.0F / 16;
inline constexpr float kB = 1.5F;
inline constexpr float kAA = kA * kA;
inline constexpr float kBB = kB * kB;
// The inverses of Lagrange's denominators at 0, +-a and +-b.
inline constexpr float kAtZero = 1 / (kAA * kBB);
inline constexpr float kAtA = 1 / (2 * kAA * (kAA - kBB));
inline constexpr float kAtB = 1 / (2 * kBB * (kBB - kAA));

struct FromInput {
  static constexpr int kIn = 6;
  static constexpr int kOut = 6;
  COPPICE_SCALAR static void apply(const Vector (&d)[kIn], Vector (&m)[kOut]) {
    const Vector even_a = d[4] - kBB * d[2];
    const Vector odd_a = d[3] - kBB * d[1];
    const Vector even_b = d[4] - kAA * d[2];
    const Vector odd_b = d[3] - kAA * d[1];
    m[0] = even_a - kAA * (d[2] - kBB * d[0]);
    m[1] = even_a + kA * odd_a;
    m[2] = even_a - kA * odd_a;
    m[3] = even_b + kB * odd_b;
    m[4] = even_b - kB * odd_b;
    m[5] = d[5] - kBB * d[3] - kAA * odd_a;
  }
};

struct ToOutput {
  static constexpr int kIn = 6;
  static constexpr int kOut = 4;
  COPPICE_SCALAR static void apply(const Vector (&m)[kIn], Vector (&y)[kOut]) {
    const Vector even_a = m[1] + m[2];
    const Vector odd_a = m[1] - m[2];
    const Vector even_b = m[3] + m[4];
    const Vector odd_b = m[3] - m[4];
    y[0] = m[0] + even_a + even_b;
    y[1] = kA * odd_a + kB * odd_b;
    y[2] = kAA * even_a + kBB * even_b;
    y[3] = m[5] + kAA * kA * odd_a + kBB * kB * odd_b;
  }
};

// The transpose of ToOutput.
struct FromOutputGrad {
  static constexpr int kIn = 4;
  static constexpr int kOut = 6;
  COPPICE_SCALAR static void apply(const Vector (&y)[kIn], Vector (&m)[kOut]) {
    const Vector even_a = y[0] + kAA * y[2];
    const Vector odd_a = y[1] + kAA * y[3];
    const Vector even_b = y[0] + kBB * y[2];
    const Vector odd_b = y[1] + kBB * y[3];
    m[0] = y[0];
    m[1] = even_a + kA * odd_a;
    m[2] = even_a - kA * odd_a;
    m[3] = even_b + kB * odd_b;
    m[4] = even_b - kB * odd_b;
    m[5] = y[3];
  }
};

struct FromFilter {
  static constexpr int kIn = 3;
  static constexpr int kOut = 6;
  COPPICE_SCALAR static void apply(const Vector (&g)[kIn], Vector (&m)[kOut]) {
    const Vector even_a = kAtA * (g[0] + kAA * g[2]);
    const Vector even_b = kAtB * (g[0] + kBB * g[2]);
    m[0] = kAtZero * g[0];
    m[1] = even_a + kAtA * kA * g[1];
    m[2] = even_a - kAtA * kA * g[1];
    m[3] = even_b + kAtB * kB * g[1];
    m[4] = even_b - kAtB * kB * g[1];
    m[5] = g[2];
  }
};

// The transpose of FromFilter.
struct ToFilterGrad {
  static constexpr int kIn = 6;
  static constexpr int kOut = 3;
  COPPICE_SCALAR static void apply(const Vector (&m)[kIn], Vector (&g)[kOut]) {
    const Vector even_a = kAtA * (m[1] + m[2]);
    const Vector even_b = kAtB * (m[3] + m[4]);
    g[0] = kAtZero * m[0] + even_a + even_b;
    g[1] = kAtA * kA * (m[1] - m[2]) + kAtB * kB * (m[3] - m[4]);
    g[2] = m[5] + kAA * even_a + kBB * even_b;
  }
};

// Transforms a square of read(row, column): down each column, and then along each row.
template <class Line, class Read, class Write>
COPPICE_SCALAR void in_both_directions(const Read& read, const Write& write) {
  Vector halfway[Line::kOut][Line::kIn];
  Vector in[Line::kIn];
  Vector out[Line::kOut];
#pragma GCC unroll 6
  for (int column = 0; column < Line::kIn; ++column) {
    for (int row = 0; row < Line::kIn; ++row) in[row] = read(row, column);
    Line::apply(in, out);
    for (int row = 0; row < Line::kOut; ++row) halfway[row][column] = out[row];
  }
#pragma GCC unroll 6
  for (int row = 0; row < Line::kOut; ++row) {
    Line::apply(halfway[row], out);
    for (int column = 0; column < Line::kOut; ++column) write(row, column, out[column]);
  }
}

}  // namespace coppice::cpu::COPPICE_ISA::lines
