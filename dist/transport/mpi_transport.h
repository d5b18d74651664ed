#pragma once

#include <memory>
#include <string>

#include "dist/rendezvous/membership.h"
#include "dist/transport/control_channel.h"
#include "dist/transport/host_transport.h"
#include "tensor/runtime.h"

// MPI can start only once in a process. The first call here that needs it starts it, and it ends
// when the process exits, unless that is after a failure.

namespace coppice::dist {

// Sends host tensors through MPI, which has collectives of its own too.
class MpiTransport : public HostTransport, public Collectives {
 protected:
  using HostTransport::HostTransport;
};

// All ranks call this together. `control` must outlive the result.
std::unique_ptr<MpiTransport> make_mpi_transport(Runtime& runtime, ControlChannel& control);

// An address of rank 0's machine, or empty in a build without MPI. All ranks call this together.
std::string ask_mpi_for_address(const Membership& membership);

// "Open MPI v4.1.4", or empty in a build without --config=mpi.
std::string mpi_version();

}  // namespace coppice::dist
