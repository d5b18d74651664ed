#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "dist/launch/membership.h"
#include "dist/launch/socket.h"

namespace coppice::dist {

// The first bytes on every connection between ranks.
struct Hello {
  static constexpr std::array<char, 8> kProtocol = {'c', 'o', 'p', 'p', 'i', 'c', 'e', '1'};

  std::array<char, 8> protocol = kProtocol;
  std::array<char, kTokenLength> token{};
  int32_t rank = 0;
  int32_t size = 0;
  int32_t mesh = 0;
  int32_t mesh_count = 0;
  Endpoint listens_at;
};

// A connection that has shown the job's token.
struct Caller {
  Descriptor socket;
  Hello hello;
  size_t received = 0;
};

// Takes the connections that come to a port, and keeps strangers from the job: one that says the
// wrong thing is dropped, and a silent one delays nobody.
class Reception {
 public:
  Reception(const Descriptor& listener, const Hello& own, const Ledger& ledger)
      : listener_(listener), own_(own), ledger_(ledger) {}

  // Adds what to sleep on until collect() may have more.
  void watch(std::vector<pollfd>& sockets) const;
  // Does not wait.
  std::vector<Caller> collect();
  // For messages: empty, or a sentence on the last rank of another job that called.
  const std::string& stranger() const { return stranger_; }

 private:
  const Descriptor& listener_;
  const Hello& own_;
  const Ledger& ledger_;
  std::deque<Caller> waiting_;
  std::string stranger_;
};

}  // namespace coppice::dist
