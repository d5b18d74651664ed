#pragma once

#include <poll.h>

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "base/descriptor.h"
#include "dist/rendezvous/membership.h"

namespace coppice::dist {

// A connection to every other rank, indexed by rank. This rank's own entry is not open.
using Mesh = std::vector<Descriptor>;

// A larger job connects only the pairs of ranks that need it.
inline constexpr int kMostRanksFullyConnected = 64;

// Makes those connections, when they are first needed. The higher rank calls, and the lower
// answers.
class Switchboard {
 public:
  virtual ~Switchboard() = default;

  // Returns once a lower rank has answered. `check` is called meanwhile, and may throw.
  virtual Descriptor call(int mesh, int peer, const std::function<void()>& check) = 0;
  // Adds what to sleep on until answer() may have more to do.
  virtual void watch(std::vector<pollfd>& sockets) const = 0;
  // Serves the higher ranks that are calling, and does not wait.
  virtual void answer() = 0;
  // Not open until that rank's call has been answered.
  virtual Descriptor take(int mesh, int peer) = 0;
  // Whether its machine says that the rank no longer listens.
  virtual bool has_gone(int peer) const = 0;
};

struct Connections {
  std::vector<Mesh> meshes;
  std::unique_ptr<Switchboard> switchboard;  // Null if the meshes are full.
};

// Connects every pair of ranks `mesh_count` times. All ranks call it together:
//
//   1. Each rank opens a port of its own, and tells it to rank 0, the master, at the job's address
//      (MASTER_ADDR and MASTER_PORT).
//   2. Once all have come, rank 0 gives the job's address up, and sends everyone the list of ports.
//   3. Each rank connects to those below it, and accepts those above it. In a large job it only
//      connects to rank 0, and keeps its port open for the switchboard.
//
// A job on one machine listens on loopback only. A connection that does not prove that it knows the
// job's secret is dropped, and a silent one delays nobody. Throws an Error that names the missing
// ranks, or the address that does not answer, after `timeout`.
Connections rendezvous(const Membership& membership, int mesh_count,
                       std::chrono::milliseconds timeout, const Ledger& ledger);

inline constexpr int kAnyNode = -1;

struct NodeMesh {
  Mesh mesh;
  std::string secret;  // The one that was given, or else the one that node 0 drew.
};

// The same among the launchers of a job, with nodes for ranks. A node whose number is kAnyNode gets
// one by order of arrival, and 0 if it is the first at the job's address. `check` is called a few
// times a second, and may throw.
NodeMesh rendezvous_nodes(const Membership& node, std::chrono::milliseconds timeout,
                          const std::function<void()>& check);

}  // namespace coppice::dist
