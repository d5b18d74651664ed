#include "tests/cuda_stand_in/grid.h"

#include <algorithm>
#include <bit>

// NOLINTBEGIN(*-non-const-global-variables): CUDA's built-in variables.
uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
// NOLINTEND(*-non-const-global-variables)

namespace coppice::stand_in {

std::string GridRunner::Run(const BoundKernel& kernel, dim3 grid, dim3 block) {
  kernel_ = &kernel;
  host_thread_ = std::this_thread::get_id();
  fault_ = nullptr;
  gridDim = grid;
  blockDim = block;
  threads_.clear();
  for (unsigned i = 0; i < block.x * block.y * block.z; ++i) {
    threads_.push_back({.index = {i % block.x, i / block.x % block.y, i / block.x / block.y}});
  }
  for (uint64_t i = uint64_t{grid.x} * grid.y * grid.z; i-- > 0 && fault_ == nullptr;) {
    blockIdx = {static_cast<unsigned>(i % grid.x), static_cast<unsigned>(i / grid.x % grid.y),
                static_cast<unsigned>(i / grid.x / grid.y)};
    RunBlock();
  }
  kernel_ = nullptr;
  return fault_ == nullptr ? "" : fault_;
}

const char* GridRunner::KernelOnThisThread() const {
  return kernel_ != nullptr && host_thread_ == std::this_thread::get_id() ? kernel_->site : nullptr;
}

// A faulty block still runs to its end, so that no fiber is left in the middle of a kernel.
void GridRunner::Blame(const char* fault) {
  if (fault_ == nullptr) fault_ = fault;
}

void GridRunner::RunBlock() {
  direction_ = -direction_;
  for (Thread& thread : threads_) thread.state = State::kNew;
  const size_t warps = (threads_.size() + kWarpSize - 1) / kWarpSize;
  do {
    for (size_t i = 0; i < warps; ++i) {
      const size_t first = (direction_ > 0 ? i : warps - 1 - i) * kWarpSize;
      RunWarp({&threads_[first], std::min<size_t>(kWarpSize, threads_.size() - first)});
    }
  } while (ReleaseBarrier());
}

void GridRunner::RunWarp(std::span<Thread> warp) {
  last_of_warp_ = direction_ > 0 ? &warp.back() : &warp.front();
  do {
    for (size_t i = 0; i < warp.size(); ++i) {
      Thread& thread = warp[direction_ > 0 ? i : warp.size() - 1 - i];
      if (thread.state == State::kNew || thread.state == State::kReady) Resume(thread);
    }
  } while (ReleaseLanes(warp));
}

void GridRunner::Resume(Thread& thread) {
  if (thread.state == State::kNew) {
    if (idle_fibers_.empty()) {
      fibers_.push_back(std::make_unique<Fiber>(&FiberBody, this, fibers_.size()));
      idle_fibers_.push_back(fibers_.back().get());
    }
    thread.fiber = idle_fibers_.back();
    idle_fibers_.pop_back();
  }
  running_ = &thread;
  threadIdx = thread.index;
  thread.fiber->Resume();
  if (running_->state == State::kExited) idle_fibers_.push_back(running_->fiber);
}

void GridRunner::FiberBody(void* runner) {
  GridRunner& self = *static_cast<GridRunner*>(runner);
  for (;;) {
    self.kernel_->run_thread(self.kernel_->arguments.get());
    Thread* thread = self.running_;
    thread->state = State::kExited;
    if (thread == self.last_of_warp_ || thread[self.direction_].state != State::kNew) {
      thread->fiber->Yield();
      continue;
    }
    // The next lane takes over this stack, so a kernel that never waits costs one switch a warp.
    self.running_ += self.direction_;
    self.running_->fiber = thread->fiber;
    threadIdx = self.running_->index;
  }
}

void GridRunner::WaitForBlock(int line) {
  running_->state = State::kAtBarrier;
  running_->barrier_line = line;
  running_->fiber->Yield();
}

uint64_t GridRunner::WaitForWarp(unsigned mask, bool shuffles, uint64_t value, int source) {
  Thread& thread = *running_;
  thread.state = shuffles ? State::kAtShuffle : State::kAtWarpBarrier;
  thread.mask = mask;
  thread.offered = value;
  thread.source = source;
  thread.fiber->Yield();
  return thread.received;
}

bool GridRunner::ReleaseLanes(std::span<Thread> warp) {
  unsigned waiting = 0, alive = 0;
  for (size_t lane = 0; lane < warp.size(); ++lane) {
    const State state = warp[lane].state;
    waiting |= unsigned{state == State::kAtShuffle || state == State::kAtWarpBarrier} << lane;
    alive |= unsigned{state != State::kExited} << lane;
  }
  if (waiting == 0) return false;

  unsigned released = 0;
  for (unsigned left = waiting; left != 0;) {
    const Thread& leader = warp[std::countr_zero(left)];
    unsigned group = 0;
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      group |= unsigned{warp[lane].state == leader.state && warp[lane].mask == leader.mask} << lane;
    }
    const unsigned expected = leader.state == State::kAtShuffle ? leader.mask : leader.mask & alive;
    if (group == expected) released |= group;
    left &= ~group;
  }
  if (released == 0) {
    Blame("the mask of a shuffle or __syncwarp() names absent lanes, or omits a caller");
    released = waiting;
  }
  for (size_t lane = 0; lane < warp.size(); ++lane) {
    if ((released >> lane & 1) == 0) continue;
    Thread& thread = warp[lane];
    // What comes from a lane outside the mask is undefined.
    const bool defined = ((thread.mask & released) >> thread.source & 1) != 0;
    thread.received = defined ? warp[thread.source].offered : ~uint64_t{0};
    thread.state = State::kReady;
  }
  return true;
}

bool GridRunner::ReleaseBarrier() {
  size_t waiting = 0;
  int line = 0;
  for (Thread& thread : threads_) {
    if (thread.state != State::kAtBarrier) continue;
    if (waiting++ > 0 && thread.barrier_line != line) {
      Blame("divergent barrier: threads of one block wait at different __syncthreads()");
    }
    line = thread.barrier_line;
    thread.state = State::kReady;
  }
  if (waiting > 0 && waiting < threads_.size()) {
    Blame("divergent barrier: some threads exited while others wait at __syncthreads()");
  }
  return waiting > 0;
}

}  // namespace coppice::stand_in
