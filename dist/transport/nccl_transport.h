#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "dist/transport/control_channel.h"
#include "dist/transport/transport.h"
#include "tensor/runtime.h"

namespace coppice::dist {

// A transport between GPUs, which has collectives of its own too. It belongs to its runtime's
// thread. A GPU waits for a lost peer for ever, so while the transport lives, every host wait for
// the device or for a peer also looks for failures, and the first one aborts the work in flight.
//
// Captured steps that used it cannot outlive it: whichever way it ends, their graphs are destroyed
// first, and a later replay is an Error.
class GpuTransport : public Transport, public Collectives {
 public:
  // Calls `agree`, which checks with the other ranks' hosts what is queued next, and never waits
  // for a device. In a captured step, it is called before each replay instead.
  virtual void announce(std::function<void(bool is_replay)> agree) = 0;
  // Queues transfers that advance together: at most one each way with each peer.
  virtual void exchange(Stream& stream, const std::vector<Transfer>& transfers) = 0;

  // The clean end, which all ranks reach together once their communication streams are idle.
  virtual void close() = 0;
  // Ends the work in flight, and needs no other rank. The destructor does it too.
  virtual void abort() noexcept = 0;
};

// Returns once every rank has joined. `control` must outlive the result.
std::unique_ptr<GpuTransport> make_nccl_transport(Runtime& runtime, ControlChannel& control);

// "2.28.9", or empty in a build without --config=cuda.
std::string nccl_version();

}  // namespace coppice::dist
