#pragma once

#include <exception>

#include "base/error.h"

namespace coppice::dist {

// This rank cannot go on because another has died, left or failed. The cause lies with that one.
class PeerError : public Error {
 public:
  using Error::Error;
};

inline constexpr int kExitFailed = 1;
inline constexpr int kExitBadInput = 2;
// Passes only from a rank to supervise(), which then looks for the rank that is to blame.
inline constexpr int kExitLostPeer = 75;
// Plus the signal's number.
inline constexpr int kExitBySignal = 128;

// What main() should return once it has printed `error`.
inline int exit_status_for(const std::exception& error) {
  if (dynamic_cast<const InputError*>(&error) != nullptr) return kExitBadInput;
  if (dynamic_cast<const PeerError*>(&error) != nullptr) return kExitLostPeer;
  return kExitFailed;
}

}  // namespace coppice::dist
