#include "dist/launch/rendezvous.h"

#include <algorithm>
#include <array>
#include <deque>

#include "dist/launch/exit_status.h"
#include "dist/launch/socket.h"

namespace coppice::dist {
namespace {

// Beyond the job's own connections, how many may wait to introduce themselves.
constexpr size_t kMaxStrangers = 64;

// The first bytes on every connection.
struct Hello {
  std::array<char, kTokenLength> token;
  int32_t rank;
  int32_t size;
  int32_t mesh;
  int32_t mesh_count;
  Endpoint listens_at;
};

// A connection that has not yet said who it is.
struct Caller {
  Descriptor socket;
  Hello hello{};
  size_t received = 0;
};

class Meeting {
 public:
  Meeting(const Membership& member, int mesh_count, std::chrono::milliseconds timeout,
          const Ledger& ledger)
      : member_(member),
        timeout_(timeout),
        deadline_(Clock::now() + timeout),
        ledger_(ledger),
        own_{.rank = member.rank, .size = member.size, .mesh_count = mesh_count},
        endpoints_(member.size),
        meshes_(mesh_count) {
    std::ranges::copy(member.token, own_.token.begin());
    endpoints_[0] = Endpoint::parse(member.address, member.port);
    for (Mesh& mesh : meshes_) mesh.resize(member.size);
  }

  std::vector<Mesh> host() && {
    accept_higher_ranks(*member_.listener);
    for (int peer = 1; peer < member_.size; ++peer) {
      send_all(peer, meshes_[0][peer], std::as_bytes(std::span(endpoints_)));
    }
    return std::move(meshes_);
  }

  std::vector<Mesh> attend() && {
    connect(0);
    // Listen only on the interface that leads to rank 0: loopback, for a job on one machine.
    const Descriptor listener = listen_at({local_endpoint(meshes_[0][0]).address}, ledger_);
    own_.listens_at = local_endpoint(listener);
    introduce(0);
    receive_all(0, meshes_[0][0], std::as_writable_bytes(std::span(endpoints_)));
    for (int peer = 1; peer < member_.rank; ++peer) {
      connect(peer);
      introduce(peer);
    }
    accept_higher_ranks(listener);
    return std::move(meshes_);
  }

 private:
  void connect(int peer) {
    for (Mesh& mesh : meshes_) {
      mesh[peer] = connect_to(endpoints_[peer], deadline_, ledger_);
      if (mesh[peer].is_open()) continue;
      throw PeerError(concat_text("rendezvous: rank ", peer, " does not answer at ",
                                  endpoints_[peer], ". It has probably ended."));
    }
  }

  void introduce(int peer) {
    for (own_.mesh = 0; own_.mesh < own_.mesh_count; ++own_.mesh) {
      send_all(peer, meshes_[own_.mesh][peer], std::as_bytes(std::span(&own_, 1)));
    }
  }

  void accept_higher_ranks(const Descriptor& listener) {
    std::deque<Caller> callers;
    while (!missing_ranks().empty()) {
      std::vector<pollfd> watched;
      for (const Descriptor& peer : meshes_[0]) watched.push_back({peer.get(), POLLRDHUP});
      for (const Caller& caller : callers) watched.push_back({caller.socket.get(), POLLIN});
      watched.push_back({listener.get(), POLLIN});
      if (Clock::now() >= deadline_ || !wait_for_any(watched, deadline_)) {
        time_out("rank " + join(missing_ranks(), ", "));
      }
      for (Caller& caller : callers) hear(caller);
      std::erase_if(callers, [](const Caller& caller) { return !caller.socket.is_open(); });
      for (int peer = 0; peer < member_.size; ++peer) {
        if (watched[peer].revents != 0) lose(peer);
      }
      if (Descriptor socket = accept_from(listener, ledger_); socket.is_open()) {
        callers.push_back({std::move(socket)});
        if (callers.size() > kMaxStrangers + meshes_.size() * member_.size) callers.pop_front();
      }
    }
  }

  // Reads what has come. Leaves the caller's socket closed once it is admitted or turned away.
  void hear(Caller& caller) {
    const auto hello = std::as_writable_bytes(std::span(&caller.hello, 1));
    const std::optional<size_t> count = receive_some(caller.socket, hello.subspan(caller.received));
    if (count && (caller.received += *count) < hello.size()) return;
    Descriptor socket = std::move(caller.socket);
    if (count && caller.hello.token == own_.token) admit(caller.hello, std::move(socket));
  }

  void admit(const Hello& hello, Descriptor socket) {
    if (hello.size != own_.size) {
      fail("rendezvous: rank ", hello.rank, " counts ", hello.size, " ranks, but rank ", own_.rank,
           " counts ", own_.size);
    }
    if (hello.mesh_count != own_.mesh_count) {
      fail("rendezvous: ranks ", own_.rank, " and ", hello.rank, " chose different transports");
    }
    if (hello.rank <= own_.rank || hello.rank >= own_.size || hello.mesh < 0 ||
        hello.mesh >= own_.mesh_count || meshes_[hello.mesh][hello.rank].is_open()) {
      fail("rendezvous: more than one process claims to be rank ", hello.rank);
    }
    meshes_[hello.mesh][hello.rank] = std::move(socket);
    endpoints_[hello.rank] = hello.listens_at;
  }

  std::vector<std::string> missing_ranks() const {
    std::vector<std::string> missing;
    for (int peer = member_.rank + 1; peer < member_.size; ++peer) {
      const auto has_peer = [peer](const Mesh& mesh) { return mesh[peer].is_open(); };
      if (!std::ranges::all_of(meshes_, has_peer)) missing.push_back(std::to_string(peer));
    }
    return missing;
  }

  void send_all(int peer, const Descriptor& socket, std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      await(peer, {socket.get(), POLLOUT});
      const std::optional<size_t> count = send_some(socket, bytes);
      if (!count) lose(peer);
      bytes = bytes.subspan(*count);
    }
  }

  void receive_all(int peer, const Descriptor& socket, std::span<std::byte> bytes) const {
    while (!bytes.empty()) {
      await(peer, {socket.get(), POLLIN});
      const std::optional<size_t> count = receive_some(socket, bytes);
      if (!count) lose(peer);
      bytes = bytes.subspan(*count);
    }
  }

  void await(int peer, pollfd socket) const {
    if (!wait_for_any({&socket, 1}, deadline_)) time_out(concat_text("rank ", peer));
  }

  [[noreturn]] void lose(int peer) const {
    throw PeerError(concat_text("rendezvous: rank ", peer, " hung up on rank ", member_.rank,
                                ". It has ended, or belongs to another job."));
  }

  [[noreturn]] void time_out(const std::string& awaited) const {
    fail("rendezvous at ", endpoints_[0], ": rank ", member_.rank, " waited ", in_seconds(timeout_),
         " for ", awaited, ". Every rank must make its ProcessGroup within that time.");
  }

  const Membership& member_;
  const std::chrono::milliseconds timeout_;
  const Clock::time_point deadline_;
  const Ledger& ledger_;
  Hello own_;
  std::vector<Endpoint> endpoints_;
  std::vector<Mesh> meshes_;
};

}  // namespace

std::vector<Mesh> rendezvous(const Membership& membership, int mesh_count,
                             std::chrono::milliseconds timeout, const Ledger& ledger) {
  if (membership.token.size() != kTokenLength || (membership.rank == 0 && !membership.listener)) {
    fail("rendezvous: the membership of rank ", membership.rank, " is incomplete. Take it from ",
         "Membership::from_environment() or Membership::new_job().");
  }
  Meeting meeting(membership, mesh_count, timeout, ledger);
  return membership.rank == 0 ? std::move(meeting).host() : std::move(meeting).attend();
}

}  // namespace coppice::dist
