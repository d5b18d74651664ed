#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace coppice::dist {

// Between CPUs. GPUs always use NCCL.
enum class TransportKind {
  // MPI, if it is built in and started the ranks. Otherwise shared memory, if all ranks can have
  // it, or else TCP.
  kAuto,
  kSharedMemory,
  kTcp,
  kMpi,
};

// A network to imitate. The default slows nothing.
struct LinkSpeed {
  // A rate, a latency or both, such as "1gbit,200us". An InputError starts with `where`.
  static LinkSpeed parse(const std::string& text, const std::string& where);

  bool slows() const { return bits_per_second > 0 || latency.count() > 0; }
  // How long a message of this size takes to arrive.
  std::chrono::nanoseconds time_for(int64_t bytes) const {
    const double seconds =
        bits_per_second > 0 ? 8 * static_cast<double>(bytes) / bits_per_second : 0;
    return latency + std::chrono::nanoseconds(static_cast<int64_t>(seconds * 1e9));
  }

  double bits_per_second = 0;  // Out of each rank. 0 is no limit.
  std::chrono::nanoseconds latency{0};
};

}  // namespace coppice::dist
