#pragma once

namespace coppice::dist {

// Between CPUs. GPUs always use NCCL.
enum class TransportKind {
  // MPI, if it is built in and started the ranks. Otherwise shared memory, if all ranks can have
  // it.
  // Otherwise TCP.
  kAuto,
  kSharedMemory,
  kTcp,
  kMpi,
};

}  // namespace coppice::dist
