#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/ledger.h"
#include "dist/rendezvous/rendezvous.h"
#include "dist/transport/control_channel.h"
#include "dist/transport/transport.h"

namespace coppice::dist {

inline std::span<std::byte> bytes_of(const View& flat) {
  return {flat.as<std::byte>(), static_cast<size_t>(flat.count() * size_of(flat.dtype))};
}

// A transport for tensors in host memory. Each transfer is one task on the stream, which moves
// whatever bytes it can in either direction and sleeps when it can move none.
class HostTransport : public Transport {
 public:
  void send_receive(Stream& stream, const View& outgoing, int to, const View& incoming,
                    int from) final;
  void send_ahead(Stream& stream, const View& outgoing, int to) final;

  // Each moves what it can without waiting, and returns the count. `bytes` is not empty, and the
  // next call for that peer passes the rest of them.
  virtual size_t try_send(std::span<const std::byte> bytes, int to) = 0;
  virtual size_t try_receive(std::span<std::byte> bytes, int from) = 0;

 protected:
  static constexpr int kNobody = -1;

  explicit HostTransport(ControlChannel& control) : control_(control) {}
  ControlChannel& control() const { return control_; }

 private:
  // Sleeps until either may succeed, or returns false after ControlChannel::kCheckInterval.
  // One of the ranks may be kNobody.
  virtual bool await(int to, int from) = 0;

  void transfer(std::span<const std::byte> outgoing, int to, std::span<std::byte> incoming,
                int from);

  ControlChannel& control_;
  size_t sent_ahead_ = 0;  // Bytes of the next transfer.
};

// Sends host tensors over `mesh`, which carries nothing else. `control` must outlive the result.
std::unique_ptr<HostTransport> make_tcp_transport(ControlChannel& control, Mesh mesh);

// Sends host tensors between ranks on one machine, through a circular buffer of 1 MiB for each
// direction that is used. All ranks call this together. `control` must outlive the result.
std::unique_ptr<HostTransport> make_shared_memory_transport(ControlChannel& control,
                                                            const Ledger& ledger);

// The same for a team of consecutive ranks, but null on all if any cannot have the memory.
std::unique_ptr<HostTransport> try_shared_memory_transport(ControlChannel& control,
                                                           const Team& team, const Ledger& ledger);

}  // namespace coppice::dist
