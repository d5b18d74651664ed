#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "tensor/backend/backend.h"
#include "tensor/cpu/loops.h"
#include "tensor/cpu/scratch.h"
#include "tensor/cpu/thread_pool.h"
#include "tensor/reference/reference.h"

namespace coppice::cpu {

// Enough work to be worth handing to another thread.
inline constexpr int64_t kTileElements = 32768;
// A kernel that fetches ahead does its pieces in runs, and so many are enough for the threads.
inline constexpr int64_t kMostRunsOfTiles = 64;

constexpr int64_t divide_up(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

// A power of two, which the usual numbers of threads and images divide by.
inline int64_t tiles_up_to(int64_t most) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
}

// fp64 and integer arithmetic are left to the reference back end.
constexpr bool is_tuned(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kBFloat16;
}

// What the kernels of one stream share.
struct Context {
  Context(const Ledger& runtime_ledger, int threads, const Loops& chosen_loops)
      : ledger(runtime_ledger), loops(chosen_loops), pool(ledger, threads) {
    for (int worker = 0; worker < threads; ++worker) worker_scratch.emplace_back(ledger);
  }

  // Calls body(begin, end) for consecutive ranges of `step` items that cover [0, count).
  template <class Body>
  void for_each_range(int64_t count, int64_t step, const Body& body) {
    step = std::max<int64_t>(step, 1);
    pool.for_each(divide_up(count, step), [&](int64_t tile, int) {
      body(tile * step, std::min(count, (tile + 1) * step));
    });
  }

  // Gives every worker this much, so that which of them takes which tile never allocates.
  void reserve_for_workers(int64_t floats) {
    for (Scratch& scratch : worker_scratch) scratch.get<float>(floats);
  }

  // Calls body(tile, scratch), where `scratch` is this many floats that no running tile shares.
  template <class Body>
  void for_each_with_scratch(int64_t tiles, int64_t floats, const Body& body) {
    reserve_for_workers(floats);
    pool.for_each(tiles, [&](int64_t tile, int worker) {
      body(tile, worker_scratch[worker].get<float>(floats));
    });
  }

  // What kernels read in place of a pixel beyond an image's edge.
  const float* zeros(int64_t count) { return never_written.get<float>(count); }

  Ledger ledger;
  const Loops& loops;
  Backend reference = reference_backend();
  Scratch operand_scratch{ledger};  // Widened or repacked inputs, which all tiles read.
  Scratch partial_scratch{ledger};  // Each tile's share of a sum.
  Scratch never_written{ledger};
  std::vector<Scratch> worker_scratch;
  ThreadPool pool;
};

}  // namespace coppice::cpu
