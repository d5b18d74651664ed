#pragma once

#include "tensor/backend/stream.h"
#include "tensor/backend/view.h"

namespace coppice::dist {

// Moves slices of tensors between ranks. It must outlive the work that it queues.
class Transport {
 public:
  virtual ~Transport() = default;

  // Queues on `stream` the sending of one slice and the receiving of another. The two advance
  // together, so a whole ring can send at once without deadlock. The slices are flat and do not
  // overlap, and either may be empty. What one rank sends to another arrives in order.
  virtual void send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                            int from) = 0;
};

}  // namespace coppice::dist
