#pragma once

#include <cstdint>
#include <string>

#include "tensor/backend/device.h"
#include "tensor/backend/view.h"

namespace coppice::dist {

// One rank's end of a send and its receive.
struct Transfer {
  int peer = 0;
  bool is_send = false;
  View data;         // Flat.
  std::string text;  // What both ends must agree on.
  int64_t number = 0;
};

// Moves slices of tensors between ranks. It must outlive the work that it queues.
class Transport {
 public:
  virtual ~Transport() = default;

  // Queues on `stream` the sending of one slice and the receiving of another. The two advance
  // together, so a whole ring can send at once without deadlock. The slices are flat and do not
  // overlap, and either may be empty. What one rank sends to another arrives in order.
  virtual void send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                            int from) = 0;
  // Says that the next send_receive() will send this slice, which is final. A transport may put it
  // on its way, as far as it can without waiting, while the stream does other work.
  virtual void send_ahead(Stream& /*stream*/, const View& /*outgoing*/, int /*to*/) {}
};

// Queues collectives on a stream: the ring over any Transport, or NCCL's or MPI's own. Each works
// in place on contiguous memory, which the caller keeps alive until the work is done. Sums are in
// the data's own dtype.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual void all_reduce(const View& data) = 0;
  // May come just before all_reduce(), and before the ranks have agreed on it: it can send ahead,
  // and does nothing else.
  virtual void prepare_all_reduce(const View& /*data*/) {}
  // For these two, `data` is one equal chunk for each rank, in order of rank.
  // Leaves the sum in this rank's chunk, and may change the others.
  virtual void reduce_scatter(const View& data) = 0;
  virtual void all_gather(const View& data) = 0;
  virtual void broadcast(const View& data, int root) = 0;
};

}  // namespace coppice::dist
