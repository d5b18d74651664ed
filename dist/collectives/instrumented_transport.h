#pragma once

#include <cstdint>
#include <optional>

#include "dist/transport/control_channel.h"
#include "dist/transport/options.h"
#include "dist/transport/transport.h"
#include "tensor/trace.h"

namespace coppice::dist {

// Wraps any transport, to show its transfers in a trace and to imitate a slow link.
// Its arguments must outlive it.
class InstrumentedTransport final : public Transport {
 public:
  // Only a host device's transport can be slowed.
  InstrumentedTransport(Transport& real, ControlChannel& control, Runtime& runtime, LinkSpeed link);

  void send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                    int from) override;
  void send_ahead(Stream& stream, const View& outgoing, int to) override;
  // Holds the stream up for as long as the link takes to deliver a message of this size.
  void delay(Stream& stream, int64_t bytes);
  bool is_slowed() const { return link_.slows(); }
  const char* track_of(const Stream& stream) const {
    return &stream == compute_ ? Trace::kCompute : Trace::kCommunication;
  }

 private:
  Transport& real_;
  ControlChannel& control_;
  const Stream* compute_;
  Trace trace_;
  LinkSpeed link_;
  std::optional<Clock::time_point> sent_ahead_at_;  // On a slowed link.
};

// Lets a collective call the ranks of a team 0, 1, 2, and so on.
class TeamTransport final : public Transport {
 public:
  TeamTransport(Transport& job, const Team& team) : job_(job), team_(team) {}

  void send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                    int from) override {
    job_.send_receive(stream, outgoing, team_.ranks[to], incoming, team_.ranks[from]);
  }
  void send_ahead(Stream& stream, const View& outgoing, int to) override {
    job_.send_ahead(stream, outgoing, team_.ranks[to]);
  }

 private:
  Transport& job_;
  const Team& team_;
};

}  // namespace coppice::dist
