#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "dist/launch/socket.h"

// How the two ends of a connection prove that they know the job's secret, without sending it:
//
//   listener -> caller   Challenge
//   caller -> listener   Hello, which ends in the caller's Proof
//   listener -> caller   the listener's Proof
//
// Both proofs cover a nonce from each end, so neither is of use on another connection.
namespace coppice::dist {

using Protocol = std::array<char, 8>;
using Nonce = std::array<char, 32>;
using Proof = std::array<unsigned char, 32>;

inline constexpr Protocol kProtocol = {'c', 'o', 'p', 'p', 'i', 'c', 'e', '2'};

// Hexadecimal digits, so that it can name a file.
Nonce random_nonce();

struct Challenge {
  Protocol protocol = kProtocol;
  Nonce nonce{};
  Nonce secret_file{};  // Names the SecretFile, or is zeros if callers must know the secret.
};

struct Hello {
  Protocol protocol = kProtocol;
  Nonce nonce{};
  int32_t rank = 0;
  int32_t size = 0;
  int32_t mesh = 0;
  int32_t mesh_count = 0;
  Endpoint listens_at;
  Proof proof{};
};

enum class Side : char { kCaller, kListener };

// Only those who agree on both can prove anything to each other.
struct Credentials {
  // An HMAC-SHA256 of the side, the job's name and both messages.
  Proof prove(Side side, const Challenge& challenge, Hello hello) const;
  bool verify(const Proof& proof, Side side, const Challenge& challenge, const Hello& hello) const;

  std::string secret;
  std::string job_name;
};

}  // namespace coppice::dist
