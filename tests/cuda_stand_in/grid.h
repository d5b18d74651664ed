#pragma once

#include <array>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tests/cuda_stand_in/fiber.h"
#include "tests/cuda_stand_in/kernel.h"

namespace coppice::stand_in {

inline constexpr unsigned kMostThreadsPerBlock = 1024;
inline constexpr std::array<unsigned, 3> kLargestBlock = {1024, 1024, 64};
inline constexpr std::array<unsigned, 3> kLargestGrid = {0x7FFFFFFF, 65535, 65535};

// Runs a kernel's threads one at a time, as far out of step as the rules allow: each lane until it
// must wait for its warp, and each warp until it must wait for its block. Blocks go from last to
// first, and threads go down and up by turns. Only a thread that waits keeps a fiber.
class GridRunner {
 public:
  // Returns what the kernel did wrong, or nothing.
  std::string Run(const BoundKernel& kernel, dim3 grid, dim3 block);

  // These suspend the calling kernel thread.
  void WaitForBlock(int line);
  uint64_t WaitForWarp(unsigned mask, bool shuffles, uint64_t value, int source);

  // The launch site of the kernel that the calling host thread is running, or null.
  const char* KernelOnThisThread() const;

 private:
  enum class State { kNew, kReady, kAtBarrier, kAtShuffle, kAtWarpBarrier, kExited };
  struct Thread {
    uint3 index;
    State state;
    Fiber* fiber;
    int barrier_line;
    unsigned mask;
    int source;
    uint64_t offered, received;
  };

  static void FiberBody(void* runner);
  void RunBlock();
  void RunWarp(std::span<Thread> warp);
  void Resume(Thread& thread);
  bool ReleaseLanes(std::span<Thread> warp);
  bool ReleaseBarrier();
  void Blame(const char* fault);

  const BoundKernel* kernel_ = nullptr;
  std::thread::id host_thread_;
  std::vector<Thread> threads_;
  Thread* running_ = nullptr;
  Thread* last_of_warp_ = nullptr;
  int direction_ = 1;
  const char* fault_ = nullptr;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_fibers_;
};

}  // namespace coppice::stand_in
