#include "dist/collectives/instrumented_transport.h"

#include <utility>

#include "base/text.h"

namespace coppice::dist {

InstrumentedTransport::InstrumentedTransport(Transport& real, ControlChannel& control,
                                             Runtime& runtime, LinkSpeed link)
    : real_(real),
      control_(control),
      compute_(&runtime.stream()),
      trace_(Trace::of(runtime)),
      link_(link) {}

void InstrumentedTransport::send_receive(Stream& stream, const View& outgoing, int to,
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

// A slowed link only starts its clock: the bytes must not arrive early.
void InstrumentedTransport::send_ahead(Stream& stream, const View& outgoing, int to) {
  if (outgoing.count() == 0) return;
  if (!link_.slows()) return real_.send_ahead(stream, outgoing, to);
  stream.submit([this](Backend&) { sent_ahead_at_ = Clock::now(); });
}

void InstrumentedTransport::delay(Stream& stream, int64_t bytes) {
  if (!link_.slows()) return;
  stream.submit([this, bytes](Backend&) {
    const Clock::time_point sent = std::exchange(sent_ahead_at_, {}).value_or(Clock::now());
    control_.sleep_until(sent + link_.time_for(bytes));
  });
}

}  // namespace coppice::dist
