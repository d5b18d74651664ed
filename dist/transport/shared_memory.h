#pragma once

#include <memory>

#include "base/ledger.h"
#include "dist/transport/control_channel.h"
#include "dist/transport/transport.h"

namespace coppice::dist {

// Sends host tensors between ranks on one machine, through a circular buffer of 1 MiB for each
// direction that is used. All ranks call this together. `control` must outlive the result.
std::unique_ptr<Transport> make_shared_memory_transport(ControlChannel& control,
                                                        const Ledger& ledger);

// The same, but null on every rank if any of them cannot have the memory.
std::unique_ptr<Transport> try_shared_memory_transport(ControlChannel& control,
                                                       const Ledger& ledger);

}  // namespace coppice::dist
