#include "dist/launch/socket.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "base/error.h"

namespace coppice::dist {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

sockaddr_in system_address(const Endpoint& endpoint) {
  return {.sin_family = AF_INET,
          .sin_port = htons(static_cast<uint16_t>(endpoint.port)),
          .sin_addr = {endpoint.address}};
}

[[noreturn]] void fail_to_open(int error) {
  fail("cannot open a socket: ", system_message(error),
       error == EMFILE ? ". Use fewer ranks, or raise `ulimit -n`." : "");
}

Descriptor open_socket(const Ledger& ledger) {
  const int number = ::socket(AF_INET, SOCK_STREAM | kSocketFlags, 0);
  if (number < 0) fail_to_open(errno);
  return {number, ledger};
}

// Ranks answer each other's small messages, so holding one back only adds delay.
void send_without_delay(const Descriptor& socket) {
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

std::optional<size_t> bytes_moved(ssize_t result) {
  if (result > 0) return result;
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  return std::nullopt;
}

}  // namespace

std::string in_seconds(std::chrono::milliseconds duration) {
  return concat_text(std::chrono::duration<double>(duration).count(), " s");
}

Endpoint Endpoint::parse(const std::string& address, int port) {
  in_addr parsed{};
  if (inet_pton(AF_INET, address.c_str(), &parsed) != 1) {
    refuse_input("'", address, "' is not a numeric IPv4 address, such as 127.0.0.1");
  }
  return {parsed.s_addr, port};
}

std::string to_string(const Endpoint& endpoint) {
  char text[INET_ADDRSTRLEN];
  return concat_text(inet_ntop(AF_INET, &endpoint.address, text, sizeof text), ':', endpoint.port);
}

Endpoint local_endpoint(const Descriptor& socket) {
  sockaddr_in address{};
  socklen_t length = sizeof address;
  if (getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length) != 0) {
    fail("cannot find a socket's address: ", system_message(errno));
  }
  return {address.sin_addr.s_addr, ntohs(address.sin_port)};
}

Descriptor listen_at(const Endpoint& endpoint, const Ledger& ledger) {
  Descriptor socket = open_socket(ledger);
  const sockaddr_in address = system_address(endpoint);
  if (bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0) {
    fail("cannot listen at ", endpoint, ": ", system_message(errno));
  }
  return socket;
}

Descriptor accept_from(const Descriptor& listener, const Ledger& ledger) {
  const int number = accept4(listener.get(), nullptr, nullptr, kSocketFlags);
  if (number < 0) {
    // Any other failure belongs to that one connection.
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) fail_to_open(errno);
    return {};
  }
  Descriptor socket(number, ledger);
  send_without_delay(socket);
  return socket;
}

Descriptor connect_to(const Endpoint& endpoint, Clock::time_point deadline, const Ledger& ledger) {
  Descriptor socket = open_socket(ledger);
  const sockaddr_in address = system_address(endpoint);
  int error = 0;
  if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    error = errno;
  }
  if (error == EINPROGRESS) {
    pollfd writable{socket.get(), POLLOUT};
    if (!wait_for_any({&writable, 1}, deadline)) return {};
    socklen_t length = sizeof error;
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  }
  if (error == ECONNREFUSED || error == ECONNRESET || error == ETIMEDOUT) return {};
  if (error != 0) fail("cannot connect to ", endpoint, ": ", system_message(error));
  send_without_delay(socket);
  return socket;
}

std::optional<size_t> send_some(const Descriptor& socket, std::span<const std::byte> bytes) {
  return bytes_moved(send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

std::optional<size_t> receive_some(const Descriptor& socket, std::span<std::byte> bytes) {
  return bytes_moved(recv(socket.get(), bytes.data(), bytes.size(), 0));
}

bool wait_for_any(std::span<pollfd> sockets, Clock::time_point deadline) {
  do {
    const int64_t left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    const int ready = poll(sockets.data(), sockets.size(),
                           static_cast<int>(std::clamp<int64_t>(left, 0, INT_MAX)));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) fail("cannot wait for a socket: ", system_message(errno));
  } while (Clock::now() < deadline);
  return false;
}

}  // namespace coppice::dist
