#pragma once

#include "tensor/backend/view.h"

namespace coppice::dist {

// Queues collectives on a stream. Each works in place on contiguous memory, which
// the caller keeps alive until the work is done. Sums are in the data's own dtype.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual void all_reduce(const View& data) = 0;
  // For these two, `data` is one equal chunk for each rank, in order of rank.
  // Leaves the sum in this rank's chunk, and may change the others.
  virtual void reduce_scatter(const View& data) = 0;
  virtual void all_gather(const View& data) = 0;
  virtual void broadcast(const View& data, int root) = 0;
};

}  // namespace coppice::dist
