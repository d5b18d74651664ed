#pragma once

#include <poll.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.h"

// TCP over IPv4. No socket made here ever blocks, raises SIGPIPE or survives an exec.

namespace coppice::dist {

using Clock = std::chrono::steady_clock;

inline constexpr const char* kLoopback = "127.0.0.1";

// "2.5 s"
std::string in_seconds(std::chrono::milliseconds duration);

struct Endpoint {
  // `host` is a name or a numeric address. Throws an InputError if it is not known.
  static Endpoint parse(const std::string& host, int port);
  static std::optional<Endpoint> look_up(const std::string& host, int port);

  std::string host() const;
  bool operator==(const Endpoint&) const = default;

  uint32_t address = 0;  // In network byte order.
  int32_t port = 0;
};

// "127.0.0.1:29500"
std::string to_string(const Endpoint& endpoint);

Endpoint local_endpoint(const Descriptor& socket);
Endpoint remote_endpoint(const Descriptor& socket);

// With port 0, the system picks a port that is free.
Descriptor listen_at(const Endpoint& endpoint, const Ledger& ledger);
// The same, but the result is not open if the port is in use.
Descriptor try_listen_at(const Endpoint& endpoint, const Ledger& ledger);
// While the result is open, the system gives its port to nobody who asks for a free one, but
// whoever names the port can listen there.
Descriptor reserve_port(const Endpoint& endpoint, const Ledger& ledger);
// The result is not open if no connection was waiting.
Descriptor accept_from(const Descriptor& listener, const Ledger& ledger);
// The result is not open if nobody there answers by the deadline. `cause` then gets an errno value.
Descriptor connect_to(const Endpoint& endpoint, Clock::time_point deadline, const Ledger& ledger,
                      int* cause = nullptr);

// Has the system probe a connection to another machine while it is idle. The other system answers
// however slow, busy or stopped the process there is, so silence means a dead link or machine.
void watch_link(const Descriptor& socket, std::chrono::seconds limit);
// Empty, or once that silence has lasted for the limit: "10.0.0.2 has not answered for 30 s".
std::string link_trouble(const Descriptor& socket);

// Each moves what it can now and returns the count, or nothing once the other end has gone.
// `bytes` is not empty.
std::optional<size_t> send_some(const Descriptor& socket, std::span<const std::byte> bytes);
std::optional<size_t> receive_some(const Descriptor& socket, std::span<std::byte> bytes);

// Sleeps until a socket is ready, or returns false at the deadline.
bool wait_for_any(std::span<pollfd> sockets, Clock::time_point deadline);

// A network interface of this machine. Addresses are in network byte order.
struct Interface {
  std::string name;
  uint32_t address = 0;
};

// Those that are up and have an IPv4 address.
std::vector<Interface> list_interfaces();

bool is_loopback(uint32_t address);
bool is_own_address(uint32_t address);

// The address to give to other machines. It is the first of these that there is:
//   1. the interface named `wanted`, which must exist unless that is empty;
//   2. `route`, this machine's end of a connection to another, unless it is 0 or loopback;
//   3. an interface that is neither loopback nor a container's or virtual machine's bridge;
//   4. such a bridge;
//   5. loopback.
uint32_t choose_address(const std::vector<Interface>& interfaces, const std::string& wanted,
                        uint32_t route = 0);

}  // namespace coppice::dist
