#include "dist/transport/host_transport.h"

#include <optional>
#include <utility>

namespace coppice::dist {

void HostTransport::send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                                 int from) {
  if (outgoing.count() == 0 && incoming.count() == 0) return;
  stream.submit([this, source = bytes_of(outgoing), to, target = bytes_of(incoming),
                 from](Backend&) { transfer(source, to, target, from); });
}

void HostTransport::send_ahead(Stream& stream, const View& outgoing, int to) {
  stream.submit([this, bytes = bytes_of(outgoing), to](Backend&) {
    while (sent_ahead_ < bytes.size()) {
      const size_t sent = try_send(bytes.subspan(sent_ahead_), to);
      if (sent == 0) return;
      sent_ahead_ += sent;
    }
  });
}

// try_send() is the wire: shared_memory.cc between ranks on one machine, and tcp.cc otherwise.
void HostTransport::transfer(std::span<const std::byte> outgoing, int to,
                             std::span<std::byte> incoming, int from) {
  outgoing = outgoing.subspan(std::exchange(sent_ahead_, 0));
  std::optional<Clock::time_point> stalled_at;
  while (!outgoing.empty() || !incoming.empty()) {
    const size_t sent = outgoing.empty() ? 0 : try_send(outgoing, to);
    const size_t received = incoming.empty() ? 0 : try_receive(incoming, from);
    outgoing = outgoing.subspan(sent);
    incoming = incoming.subspan(received);
    if (sent + received > 0) {
      stalled_at.reset();
    } else if (!stalled_at) {
      stalled_at = Clock::now();
    } else if (!control_.spin(*stalled_at) &&
               !await(outgoing.empty() ? kNobody : to, incoming.empty() ? kNobody : from)) {
      control_.check(incoming.empty() ? to : from, *stalled_at);
    }
  }
}

}  // namespace coppice::dist
