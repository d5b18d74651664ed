#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace coppice::dist {

// Every rank keeps a connection or two to every other, so descriptors set the limit.
inline constexpr int kMaxRanks = 256;
inline constexpr int kTokenLength = 32;

// One rank's place in a job: all that it needs to find the others. The default is a job of one.
struct Membership {
  // What supervise() gave this process, or nothing if it was started some other way.
  static std::optional<Membership> from_environment();
  // Every place in a new job on this machine, to hand to processes or to threads. The job meets on
  // a loopback port that is open from now on, so that no other job can take it.
  static std::vector<Membership> new_job(int size);

  // The inverse of from_environment(), as NAME=VALUE. The process must inherit `listener`.
  std::vector<std::string> to_environment() const;

  int rank = 0;
  int size = 1;
  int local_rank = 0;   // Among the ranks on this machine.
  std::string address;  // Where rank 0 listens.
  int port = 0;
  std::string token;                           // A connection that does not show it is ignored.
  std::shared_ptr<const Descriptor> listener;  // Rank 0's. It closes with the last copy.
};

}  // namespace coppice::dist
