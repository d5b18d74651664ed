#include "dist/transport/host_transport.h"

namespace coppice::dist {

void HostTransport::send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                                 int from) {
  if (outgoing.count() == 0 && incoming.count() == 0) return;
  stream.submit([this, source = bytes_of(outgoing), to, target = bytes_of(incoming),
                 from](Backend&) { transfer(source, to, target, from); });
}

// try_send() is the wire: shared_memory.cc between ranks on one machine, and tcp.cc otherwise.
void HostTransport::transfer(std::span<const std::byte> outgoing, int to,
                             std::span<std::byte> incoming, int from) {
  Clock::time_point last_progress = Clock::now();
  while (!outgoing.empty() || !incoming.empty()) {
    const size_t sent = outgoing.empty() ? 0 : try_send(outgoing, to);
    const size_t received = incoming.empty() ? 0 : try_receive(incoming, from);
    outgoing = outgoing.subspan(sent);
    incoming = incoming.subspan(received);
    if (sent + received > 0) {
      last_progress = Clock::now();
    } else if (!control_.spin(last_progress) &&
               !await(outgoing.empty() ? kNobody : to, incoming.empty() ? kNobody : from)) {
      control_.check(incoming.empty() ? to : from, last_progress);
    }
  }
}

}  // namespace coppice::dist
