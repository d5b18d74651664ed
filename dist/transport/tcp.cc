#include <array>

#include "dist/rendezvous/socket.h"
#include "dist/transport/host_transport.h"

namespace coppice::dist {
namespace {

class TcpTransport final : public HostTransport {
 public:
  TcpTransport(ControlChannel& control, Mesh mesh)
      : HostTransport(control), mesh_(std::move(mesh)) {}

 private:
  size_t try_send(std::span<const std::byte> bytes, int to) override {
    if (!is_connected_to(to)) return 0;
    const std::optional<size_t> count = send_some(mesh_[to], bytes);
    if (!count) control().lose(to);
    return *count;
  }

  size_t try_receive(std::span<std::byte> bytes, int from) override {
    if (!is_connected_to(from)) return 0;
    const std::optional<size_t> count = receive_some(mesh_[from], bytes);
    if (!count) control().lose(from);
    return *count;
  }

  bool await(int to, int from) override {
    std::array watched = {pollfd{socket_to(to), POLLOUT}, pollfd{socket_to(from), POLLIN}};
    return wait_for_any(watched, Clock::now() + ControlChannel::kCheckInterval);
  }

  bool is_connected_to(int peer) {
    if (!mesh_[peer].is_open()) mesh_[peer] = control().data_connection(peer);
    return mesh_[peer].is_open();
  }

  // poll() passes over a negative descriptor.
  int socket_to(int peer) const { return peer == kNobody ? -1 : mesh_[peer].get(); }

  Mesh mesh_;
};

}  // namespace

std::unique_ptr<HostTransport> make_tcp_transport(ControlChannel& control, Mesh mesh) {
  return std::make_unique<TcpTransport>(control, std::move(mesh));
}

}  // namespace coppice::dist
