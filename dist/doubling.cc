#include "dist/doubling.h"

#include <bit>

namespace coppice::dist {

void all_reduce_by_doubling(Stream& stream, Transport& transport, int rank, int size,
                            const View& data, const View& inbox) {
  const View nothing{nullptr, data.dtype, {0}, {1}};
  const auto trade = [&](int peer, const View& outgoing, const View& incoming) {
    transport.send_receive(stream, outgoing, peer, incoming, peer);
  };
  // The lower rank's term comes first on both sides, which matters to the bits of a NaN.
  const auto add_term_of = [&](int peer) {
    stream.launch(kernel::Binary{.op = kernel::BinaryOp::kAdd,
                                 .a = rank < peer ? data : inbox,
                                 .b = rank < peer ? inbox : data,
                                 .output = data});
  };

  const auto core = static_cast<int>(std::bit_floor(static_cast<unsigned>(size)));
  if (rank >= core) {
    trade(rank - core, data, nothing);
    return trade(rank - core, nothing, data);
  }
  const int extra = rank + core;
  if (extra < size) {
    trade(extra, nothing, inbox);
    add_term_of(extra);
  }
  for (int bit = 1; bit < core; bit *= 2) {
    trade(rank ^ bit, data, inbox);
    add_term_of(rank ^ bit);
  }
  if (extra < size) trade(extra, data, nothing);
}

}  // namespace coppice::dist
