#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace coppice::dist {

// The ranks that take part in a collective: the whole job, or a group that was split from it.
// Everything below ProcessGroup calls a rank by its number in the job, its world rank.
struct Team {
  // Up to this many ranks, each talks to all the others at once.
  static constexpr int kSmallSize = 16;

  Team(std::vector<int> world_ranks, int own_world_rank, int world_size);

  int size() const { return static_cast<int>(ranks.size()); }
  // The world rank that is `distance` places on from this one, round a circle.
  int neighbour(int distance) const { return ranks[(place + size() + distance) % size()]; }
  // By how many times a round of messages widens what a rank has heard of.
  int radix() const { return size() <= kSmallSize ? size() : 4; }

  std::vector<int> ranks;
  int place = 0;     // This rank's, in `ranks`.
  std::string name;  // For messages: " of the group of ranks 1, 3". Empty for the job.
  // Whom this rank compares a collective with, round by round: those 1, 2 and 3 places away, then
  // 4, 8 and 12, and so on. Each has passed the round before, and so vouches for its own partners.
  std::vector<std::vector<int>> rounds;
  int64_t collective_count = 0;
};

}  // namespace coppice::dist
