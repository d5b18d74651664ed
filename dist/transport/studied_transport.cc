#include "dist/transport/studied_transport.h"

#include <algorithm>
#include <thread>

#include "base/text.h"

namespace coppice::dist {

StudiedTransport::StudiedTransport(Transport& real, ControlChannel& control, Runtime& runtime,
                                   LinkSpeed link)
    : real_(real),
      control_(control),
      compute_(&runtime.stream()),
      trace_(Trace::of(runtime)),
      link_(link) {}

void StudiedTransport::send_receive(Stream& stream, const View& outgoing, int to,
                                    const View& incoming, int from) {
  const bool sends = outgoing.count() > 0;
  const bool receives = incoming.count() > 0;
  if (!sends && !receives) return;
  const int64_t bytes = outgoing.count() * size_of(outgoing.dtype);
  const bool is_traced = trace_.is_on();
  if (is_traced) {
    const std::string name =
        fmt::format("{}{}{}", sends ? fmt::format("to {}", to) : "", sends && receives ? ", " : "",
                    receives ? fmt::format("from {}", from) : "");
    trace_.begin(stream, {track_of(stream), Activity::kTransfer, name, bytes});
  }
  if (sends) delay(stream, bytes);
  real_.send_receive(stream, outgoing, to, incoming, from);
  if (is_traced) trace_.end(stream, track_of(stream));
}

void StudiedTransport::delay(Stream& stream, int64_t bytes) {
  if (!link_.slows()) return;
  const std::chrono::duration<double> on_the_wire(
      link_.bits_per_second > 0 ? 8 * static_cast<double>(bytes) / link_.bits_per_second : 0);
  const auto time = link_.latency + std::chrono::duration_cast<Clock::duration>(on_the_wire);
  stream.submit([this, time](Backend&) {
    const Clock::time_point arrival = Clock::now() + time;
    while (Clock::now() < arrival) {
      std::this_thread::sleep_until(
          std::min(arrival, Clock::now() + ControlChannel::kCheckInterval));
      control_.throw_if_failed();
    }
  });
}

}  // namespace coppice::dist
