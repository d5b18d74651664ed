// fma_peak THREADS: prints as JSON the fp32 multiply-adds that this many threads can do together,
// from registers, with the processor's widest vectors.

#include <immintrin.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

// Enough independent sums to hide the latency of two pipes, in 16 registers.
constexpr int kChains = 12;
constexpr int64_t kRounds = 20'000'000;
constexpr int kTrials = 7;

// The empty assembly keeps each sum in its register, and the compiler from merging or dropping any.
#define COPPICE_SPIN(Vector, multiply_add)               \
  Vector factor = {};                                    \
  asm volatile("" : "+x"(factor));                       \
  Vector sums[kChains] = {};                             \
  for (int64_t round = 0; round < kRounds; ++round) {    \
    _Pragma("GCC unroll 12") for (Vector & sum : sums) { \
      sum = multiply_add;                                \
      asm volatile("" : "+x"(sum));                      \
    }                                                    \
  }

[[gnu::target("avx512f")]] void spin_avx512() {
  COPPICE_SPIN(__m512, _mm512_fmadd_ps(factor, factor, sum))
}
[[gnu::target("avx2,fma")]] void spin_avx2() {
  COPPICE_SPIN(__m256, _mm256_fmadd_ps(factor, factor, sum))
}
void spin_sse2() { COPPICE_SPIN(__m128, _mm_add_ps(_mm_mul_ps(sum, factor), factor)) }

struct Kernel {
  const char* name;
  int lanes;
  void (*spin)();
};

Kernel widest_kernel() {
  if (__builtin_cpu_supports("avx512f")) return {"AVX-512", 16, spin_avx512};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return {"AVX2", 8, spin_avx2};
  return {"SSE2", 4, spin_sse2};
}

double flops_per_second(const Kernel& kernel, int threads) {
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (int i = 0; i < threads; ++i) workers.emplace_back(kernel.spin);
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return 2.0 * kernel.lanes * kChains * kRounds * threads / time.count();
}

}  // namespace

int main(int count, char** arguments) {
  const auto threads = static_cast<int>(count == 2 ? std::strtol(arguments[1], nullptr, 10) : 0);
  if (threads < 1 || threads > 4096) {
    std::fputs("usage: fma_peak THREADS, with 1 to 4096 threads\n", stderr);
    return 2;
  }
  const Kernel kernel = widest_kernel();
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    best = std::max(best, flops_per_second(kernel, threads));
  }
  std::printf("{\"instruction_set\":\"%s\",\"flops_per_second\":%.0f}\n", kernel.name, best);
  return 0;
}
