#include "dist/rendezvous/socket.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace coppice::dist {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr int kProbesPerLimit = 5;

sockaddr_in system_address(const Endpoint& endpoint) {
  return {.sin_family = AF_INET,
          .sin_port = htons(static_cast<uint16_t>(endpoint.port)),
          .sin_addr = {endpoint.address}};
}

[[noreturn]] void fail_to_open(int error) {
  fail_fmt("cannot open a socket: {}{}", system_message(error),
           error == EMFILE ? ". Use fewer ranks, or raise `ulimit -n`." : "");
}

Descriptor open_socket(const Ledger& ledger) {
  const int number = ::socket(AF_INET, SOCK_STREAM | kSocketFlags, 0);
  if (number < 0) fail_to_open(errno);
  return {number, ledger};
}

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

// Ranks answer each other's small messages, so holding one back only adds delay.
void send_without_delay(const Descriptor& socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
}

// The result is not open if the port is in use.
Descriptor try_bind(const Endpoint& endpoint, const Ledger& ledger) {
  Descriptor socket = open_socket(ledger);
  // Or else the last attempt's closed connections would hold the port for a minute.
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  const sockaddr_in address = system_address(endpoint);
  if (bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
    return socket;
  }
  if (errno != EADDRINUSE) fail_fmt("cannot listen at {}: {}", endpoint, system_message(errno));
  return {};
}

[[noreturn]] void refuse_port(const Endpoint& endpoint) {
  refuse_fmt(
      "cannot listen at {}: the port is in use. Choose another: with --master-port for `coppice "
      "launch`, or COPPICE_PORT under any other launcher.",
      endpoint);
}

// Zeros if the connection has broken.
Endpoint end_of(const Descriptor& socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_in address{};
  socklen_t length = sizeof address;
  ask(socket.get(), reinterpret_cast<sockaddr*>(&address), &length);
  return {address.sin_addr.s_addr, ntohs(address.sin_port)};
}

std::optional<size_t> bytes_moved(ssize_t result) {
  if (result > 0) return result;
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  return std::nullopt;
}

// Lower for an interface that other machines are more likely to reach.
int preference_of(const Interface& interface) {
  constexpr std::array kBridges = {"docker", "br-", "virbr",  "veth",    "cni",
                                   "lxc",    "lxd", "podman", "flannel", "vmnet"};
  const auto is_kind = [&](const char* kind) { return interface.name.starts_with(kind); };
  const bool is_link_local = ntohl(interface.address) >> 16 == 0xa9fe;  // 169.254.*.*
  if (is_loopback(interface.address)) return 2;
  return is_link_local || std::ranges::any_of(kBridges, is_kind) ? 1 : 0;
}

}  // namespace

std::string in_seconds(std::chrono::milliseconds duration) {
  return fmt::format("{} s", std::chrono::duration<double>(duration).count());
}

Endpoint Endpoint::parse(const std::string& host, int port) {
  const std::optional<Endpoint> endpoint = look_up(host, port);
  if (!endpoint) {
    refuse_fmt("'{}' is neither an IPv4 address nor the name of a host that has one", host);
  }
  return *endpoint;
}

std::optional<Endpoint> Endpoint::look_up(const std::string& host, int port) {
  if (in_addr numeric{}; inet_pton(AF_INET, host.c_str(), &numeric) == 1) {
    return Endpoint{numeric.s_addr, port};
  }
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &wanted, &found) != 0) return std::nullopt;
  const Endpoint endpoint{reinterpret_cast<sockaddr_in*>(found->ai_addr)->sin_addr.s_addr, port};
  freeaddrinfo(found);
  return endpoint;
}

std::string Endpoint::host() const {
  char text[INET_ADDRSTRLEN];
  return inet_ntop(AF_INET, &address, text, sizeof text);
}

std::string to_string(const Endpoint& endpoint) {
  return fmt::format("{}:{}", endpoint.host(), endpoint.port);
}

Endpoint local_endpoint(const Descriptor& socket) { return end_of(socket, getsockname); }
Endpoint remote_endpoint(const Descriptor& socket) { return end_of(socket, getpeername); }

Descriptor listen_at(const Endpoint& endpoint, const Ledger& ledger) {
  Descriptor socket = try_listen_at(endpoint, ledger);
  if (!socket.is_open()) refuse_port(endpoint);
  return socket;
}

Descriptor try_listen_at(const Endpoint& endpoint, const Ledger& ledger) {
  Descriptor socket = try_bind(endpoint, ledger);
  return socket.is_open() && listen(socket.get(), SOMAXCONN) == 0 ? std::move(socket)
                                                                  : Descriptor();
}

Descriptor reserve_port(const Endpoint& endpoint, const Ledger& ledger) {
  Descriptor socket = try_bind(endpoint, ledger);
  if (!socket.is_open()) refuse_port(endpoint);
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

Descriptor connect_to(const Endpoint& endpoint, Clock::time_point deadline, const Ledger& ledger,
                      int* cause) {
  Descriptor socket = open_socket(ledger);
  // Its port, once it is closed, must not keep a later job from listening.
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  const sockaddr_in address = system_address(endpoint);
  int error = 0;
  if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    error = errno;
  }
  if (error == EINPROGRESS) {
    pollfd writable{socket.get(), POLLOUT};
    socklen_t length = sizeof error;
    error = ETIMEDOUT;
    if (wait_for_any({&writable, 1}, deadline)) {
      getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
    }
  }
  // A socket that calls a local port where nobody listens may be given that port, and meet itself.
  if (error == 0 && local_endpoint(socket) == endpoint) error = ECONNREFUSED;
  if (cause != nullptr) *cause = error;
  if (error != 0) return {};
  send_without_delay(socket);
  return socket;
}

// The system is not left to close the connection itself: with TCP_USER_TIMEOUT, it would also do so
// when a live peer is slow to read.
void watch_link(const Descriptor& socket, std::chrono::seconds limit) {
  constexpr int kMostProbes = 127;
  const auto interval = static_cast<int>((limit.count() + kProbesPerLimit - 1) / kProbesPerLimit);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, interval);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, kMostProbes);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

std::string link_trouble(const Descriptor& socket) {
  tcp_info state{};
  socklen_t length = sizeof state;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &state, &length);
  // One unanswered probe may be in flight.
  if (state.tcpi_probes + state.tcpi_retransmits < 2) return "";
  int interval = 0;
  length = sizeof interval;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, &interval, &length);
  const int64_t silence = std::min(state.tcpi_last_ack_recv, state.tcpi_last_data_recv) / 1000;
  if (silence < int64_t{interval} * kProbesPerLimit) return "";
  return fmt::format("{} has not answered for {} s", remote_endpoint(socket).host(), silence);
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
    if (ready < 0 && errno != EINTR) {
      fail_fmt("cannot wait for a socket: {}", system_message(errno));
    }
  } while (Clock::now() < deadline);
  return false;
}

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    fail_fmt("cannot list the network interfaces: {}", system_message(errno));
  }
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if ((entry->ifa_flags & IFF_UP) == 0) continue;
    const auto* address = reinterpret_cast<const sockaddr_in*>(entry->ifa_addr);
    interfaces.push_back({entry->ifa_name, address->sin_addr.s_addr});
  }
  return interfaces;
}

bool is_loopback(uint32_t address) { return ntohl(address) >> 24 == IN_LOOPBACKNET; }

bool is_own_address(uint32_t address) {
  return is_loopback(address) ||
         std::ranges::count(list_interfaces(), address, &Interface::address) > 0;
}

uint32_t choose_address(const std::vector<Interface>& interfaces, const std::string& wanted,
                        uint32_t route) {
  if (!wanted.empty()) {
    std::vector<std::string> names;
    for (const Interface& interface : interfaces) {
      if (interface.name == wanted) return interface.address;
      names.push_back(interface.name);
    }
    refuse_fmt(
        "--interface {}: this machine has none of that name that is up and has an IPv4 address. It "
        "has {}.",
        wanted, join(names, ", "));
  }
  if (route != 0 && !is_loopback(route)) return route;
  if (interfaces.empty()) return htonl(INADDR_LOOPBACK);
  return std::ranges::min(interfaces, {}, preference_of).address;
}

}  // namespace coppice::dist
