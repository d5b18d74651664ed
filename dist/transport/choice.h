#pragma once

#include <memory>
#include <vector>

#include "dist/rendezvous/rendezvous.h"
#include "dist/transport/control_channel.h"
#include "dist/transport/host_transport.h"
#include "dist/transport/options.h"
#include "dist/transport/transport.h"
#include "tensor/runtime.h"

// Chooses and connects the transport between CPU ranks.

namespace coppice::dist {

// Turns kAuto into kMpi where that can run, and refuses kMpi where it cannot.
TransportKind resolve_transport(TransportKind wanted, const Membership& membership);

// The rendezvous. The first mesh is for the control channel, and any other for the transport.
Connections connect_ranks(Membership membership, bool may_need_tcp,
                          std::chrono::milliseconds timeout, const Ledger& ledger);

struct ChosenTransport {
  std::unique_ptr<HostTransport> transport;
  Collectives* native = nullptr;  // Its own collectives, if it has any.
};

// All ranks call this together, with a resolved kind. `control` must outlive the result.
ChosenTransport make_host_transport(TransportKind kind, Runtime& runtime, ControlChannel& control,
                                    Mesh spare);

}  // namespace coppice::dist
