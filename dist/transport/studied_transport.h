#pragma once

#include "dist/transport/control_channel.h"
#include "dist/transport/link_speed.h"
#include "dist/transport/transport.h"
#include "tensor/trace.h"

namespace coppice::dist {

// Stands in front of any transport, to show its transfers in a trace and to slow them down.
// Its arguments must outlive it.
class StudiedTransport final : public Transport {
 public:
  // Only a host device's transport can be slowed.
  StudiedTransport(Transport& real, ControlChannel& control, Runtime& runtime, LinkSpeed link);

  void send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                    int from) override;
  // Holds the stream up for as long as the link takes to deliver a message of this size.
  void delay(Stream& stream, int64_t bytes);
  const char* track_of(const Stream& stream) const {
    return &stream == compute_ ? Trace::kCompute : Trace::kCommunication;
  }

 private:
  Transport& real_;
  ControlChannel& control_;
  const Stream* compute_;
  Trace trace_;
  LinkSpeed link_;
};

}  // namespace coppice::dist
