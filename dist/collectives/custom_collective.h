#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dist/collectives/process_group.h"
#include "dist/transport/transport.h"

namespace coppice::dist {

// What a collective is made of: kernels, transfers and other collectives, all on one stream.
struct CollectiveContext {
  Stream& stream;
  Transport& transport;
  Collectives& collectives;
};

// Puts the steps of a collective on the context's stream.
using Enqueue = std::function<void(const CollectiveContext&)>;

// Starts a collective that ProcessGroup does not have. `label` is what the ranks must agree on, so
// it should give the sizes. `tensors` are all that it uses, and are kept alive for it. In a group
// of one, `enqueue` is not called.
Work start_collective(ProcessGroup& group, const std::string& label, std::vector<Tensor> tensors,
                      const Enqueue& enqueue);

}  // namespace coppice::dist
