#include "dist/launch/exit_status.h"

namespace coppice::dist {

int exit_status_for(const std::exception& error) {
  if (dynamic_cast<const InputError*>(&error) != nullptr) return kExitBadInput;
  if (dynamic_cast<const PeerError*>(&error) != nullptr) return kExitLostPeer;
  return kExitFailed;
}

}  // namespace coppice::dist
