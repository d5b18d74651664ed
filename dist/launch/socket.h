#pragma once

#include <poll.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/descriptor.h"

// TCP over IPv4. No socket made here ever blocks, raises SIGPIPE or survives an exec.
namespace coppice::dist {

using Clock = std::chrono::steady_clock;

// "2.5 s"
std::string in_seconds(std::chrono::milliseconds duration);

struct Endpoint {
  // `address` is numeric, such as "127.0.0.1".
  static Endpoint parse(const std::string& address, int port);

  uint32_t address = 0;  // In network byte order.
  int32_t port = 0;
};

// "127.0.0.1:29500"
std::string to_string(const Endpoint& endpoint);

Endpoint local_endpoint(const Descriptor& socket);

// With port 0, the system picks a port that is free.
Descriptor listen_at(const Endpoint& endpoint, const Ledger& ledger);
// The result is not open if no connection was waiting.
Descriptor accept_from(const Descriptor& listener, const Ledger& ledger);
// The result is not open if nobody listens there, or answers by the deadline.
Descriptor connect_to(const Endpoint& endpoint, Clock::time_point deadline, const Ledger& ledger);

// Each moves what it can now and returns the count, or nothing once the other end has gone.
// `bytes` is not empty.
std::optional<size_t> send_some(const Descriptor& socket, std::span<const std::byte> bytes);
std::optional<size_t> receive_some(const Descriptor& socket, std::span<std::byte> bytes);

// Sleeps until a socket is ready, or returns false at the deadline.
bool wait_for_any(std::span<pollfd> sockets, Clock::time_point deadline);

}  // namespace coppice::dist
