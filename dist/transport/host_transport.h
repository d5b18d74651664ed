#pragma once

#include <cstddef>
#include <span>

#include "dist/transport/control_channel.h"
#include "dist/transport/transport.h"

namespace coppice::dist {

// A transport for tensors in host memory. Each transfer is one task on the stream, which moves
// whatever bytes it can in either direction and sleeps when it can move none.
class HostTransport : public Transport {
 public:
  void send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                    int from) final;

 protected:
  static constexpr int kNobody = -1;

  explicit HostTransport(ControlChannel& control) : control_(control) {}
  ControlChannel& control() const { return control_; }

 private:
  // Each moves what it can without waiting, and returns the count. `bytes` is not empty.
  virtual size_t try_send(std::span<const std::byte> bytes, int to) = 0;
  virtual size_t try_receive(std::span<std::byte> bytes, int from) = 0;
  // Sleeps until either may succeed, or returns false after ControlChannel::kCheckInterval.
  // One of the ranks may be kNobody.
  virtual bool await(int to, int from) = 0;

  void transfer(std::span<const std::byte> outgoing, int to, std::span<std::byte> incoming,
                int from);

  ControlChannel& control_;
};

}  // namespace coppice::dist
