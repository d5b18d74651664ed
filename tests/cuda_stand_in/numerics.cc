#include "tests/cuda_stand_in/numerics.h"

#include <algorithm>
#include <cstring>

#include "tests/cuda_stand_in/memory.h"

namespace coppice::stand_in {
namespace {

// Summing in short runs keeps the rounding error near that of a device's tiled sums.
constexpr int64_t kRun = 128;

// Does as many columns from `first` on as make whole strips. Returns the first one left.
template <int kWidth, typename T>
int64_t AccumulateStrips(const Product<T>& p, int64_t first) {
  typedef T Lanes __attribute__((vector_size(std::min<size_t>(16, kWidth * sizeof(T)))));
  constexpr int kVectors = kWidth * sizeof(T) / sizeof(Lanes);
  for (; first + kWidth <= p.n; first += kWidth) {
    for (int64_t begin = 0; begin < p.k; begin += kRun) {
      for (int64_t i = 0; i < p.m; ++i) {
        Lanes sums[kVectors] = {};
        for (int64_t l = begin; l < std::min(p.k, begin + kRun); ++l) {
          const T factor = p.a[i * p.a_row + l * p.a_column];
          for (int v = 0; v < kVectors; ++v) {
            Lanes lanes;
            std::memcpy(&lanes, p.b + l * p.b_row + first + v * (kWidth / kVectors), sizeof(lanes));
            sums[v] += factor * lanes;
          }
        }
        T totals[kWidth];
        std::memcpy(totals, sums, sizeof(totals));
        for (int j = 0; j < kWidth; ++j) p.c[i * p.c_row + first + j] += totals[j];
      }
    }
  }
  return first;
}

template <typename T>
void AccumulateAll(const Product<T>& p) {
  AccumulateStrips<1>(p, AccumulateStrips<4>(p, AccumulateStrips<16>(p, 0)));
}

}  // namespace

Blend Blend::From(const void* alpha, const void* beta, Real data_type) {
  RequireOnHost("alpha", alpha);
  RequireOnHost("beta", beta);
  const Real type = data_type == Real::kDouble ? Real::kDouble : Real::kFloat;
  return {Load(type, alpha, 0), Load(type, beta, 0)};
}

void Accumulate(const Product<float>& product) { AccumulateAll(product); }
void Accumulate(const Product<double>& product) { AccumulateAll(product); }

void Scribble(void* workspace, size_t bytes) {
  if (bytes == 0) return;
  const size_t part = std::min<size_t>(bytes, 32 << 10);
  std::memset(workspace, kPoison, part);
  std::memset(static_cast<char*>(workspace) + bytes - part, kPoison, part);
}

}  // namespace coppice::stand_in
