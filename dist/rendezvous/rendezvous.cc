#include "dist/rendezvous/rendezvous.h"

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <thread>

#include "base/text.h"
#include "dist/rendezvous/handshake.h"
#include "dist/rendezvous/socket.h"
#include "dist/system/exit_status.h"

namespace coppice::dist {
namespace {

using namespace std::chrono_literals;

constexpr auto kCheckInterval = 200ms;
constexpr auto kTimeToConnect = 3s;
// After this, the user hears what is awaited.
constexpr auto kTimeToWarn = 20s;

// What rank 0 gives a caller in place of its rank.
constexpr int32_t kRankIsTaken = -2;
constexpr int32_t kSizeDiffers = -3;

template <class T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

// Rank 0 needs one for each rank, and the usual limit is 1,024.
void allow_descriptors(const Membership& member) {
  const rlim_t ranks = member.size;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  if (member.rank == 0 && limit.rlim_max < 2 * ranks + 64) {
    refuse_fmt("rendezvous: rank 0 of {} needs {} descriptors. Raise `ulimit -Hn` from {}.", ranks,
               2 * ranks + 64, limit.rlim_max);
  }
  limit.rlim_cur = std::min(limit.rlim_max, std::max(limit.rlim_cur, 3 * ranks + 1024));
  setrlimit(RLIMIT_NOFILE, &limit);
}

class Rendezvous final : public Switchboard {
 public:
  // `role` is "rank" or "node".
  Rendezvous(const Membership& member, int mesh_count, std::chrono::milliseconds timeout,
             Ledger ledger, const char* role, std::function<void()> check)
      : member_(member),
        timeout_(timeout),
        ledger_(std::move(ledger)),
        role_(role),
        check_(std::move(check)),
        own_{.rank = member.rank, .size = member.size, .mesh_count = mesh_count},
        credentials_{member.secret, member.job_name},
        endpoints_(member.size),
        meshes_(mesh_count) {
    for (Mesh& mesh : meshes_) mesh.resize(member.size);
  }

  std::vector<Mesh> run(bool connects_all) {
    resolve_master();
    std::shared_ptr<const Descriptor> master = listen_as_master();
    member_.listener.reset();
    if (master) own_.rank = 0;
    listener_ = master ? serve_as_master(std::move(master)) : join_master();
    acceptor_.emplace(acceptor_at(listener_));
    const int mesh_count = connects_all ? own_.mesh_count : 1;
    for (int peer = 0; peer < (connects_all ? own_.rank : std::min(own_.rank, 1)); ++peer) {
      for (int mesh = 0; mesh < mesh_count; ++mesh) meshes_[mesh][peer] = connect(mesh, peer);
    }
    if (connects_all || own_.rank == 0) accept_higher_ranks(mesh_count);
    std::vector<Mesh> meshes = std::exchange(meshes_, std::vector<Mesh>(own_.mesh_count));
    for (Mesh& mesh : meshes_) mesh.resize(own_.size);
    return meshes;
  }

  Descriptor call(int mesh, int peer, const std::function<void()>& check) override {
    // The peer may be busy for as long as the group allows, which `check` knows.
    deadline_ = Clock::time_point::max();
    has_warned_ = is_answering_ = true;
    check_ = check;
    return connect(mesh, peer);
  }

  void watch(std::vector<pollfd>& sockets) const override { acceptor_->watch(sockets); }

  void answer() override {
    for (Caller& caller : acceptor_->collect()) {
      const Hello& hello = caller.hello;
      if (hello.rank > own_.rank && hello.rank < own_.size && hello.mesh >= 0 &&
          hello.mesh < own_.mesh_count) {
        meshes_[hello.mesh][hello.rank] = watched(std::move(caller.socket));
      }
    }
  }

  Descriptor take(int mesh, int peer) override { return std::move(meshes_[mesh][peer]); }

  bool has_gone(int peer) const override {
    int cause = 0;
    connect_to(endpoints_[peer], Clock::now() + kCheckInterval, ledger_, &cause);
    return cause == ECONNREFUSED;
  }

  // Known to all once they have met.
  const std::string& secret() const { return credentials_.secret; }

 private:
  // A container's name may not be known until it has started.
  void resolve_master() {
    std::optional<Endpoint> found;
    while (!(found = Endpoint::look_up(member_.address, member_.port))) {
      if (Clock::now() - began_ > std::min<Clock::duration>(timeout_, kTimeToWarn)) {
        refuse_fmt(
            "rendezvous: {} cannot find the host '{}'. Give a name or an IPv4 address in "
            "--master-addr or MASTER_ADDR.",
            name(own_.rank), member_.address);
      }
      check_();
      std::this_thread::sleep_for(kCheckInterval);
    }
    master_address_ = *found;
  }

  // The socket at the job's address, if this is rank 0.
  std::shared_ptr<const Descriptor> listen_as_master() const {
    if (own_.rank > 0 || member_.listener) return member_.listener;
    Descriptor master = listen_for_job(member_, master_address_, ledger_);
    return master.is_open() ? std::make_shared<Descriptor>(std::move(master)) : nullptr;
  }

  Descriptor open_own_port(uint32_t route) {
    const uint32_t address = is_local_
                                 ? master_address_.address
                                 : choose_address(list_interfaces(), member_.interface, route);
    Descriptor listener = listen_at({address}, ledger_);
    own_.listens_at = local_endpoint(listener);
    return listener;
  }

  Descriptor serve_as_master(std::shared_ptr<const Descriptor> master) {
    Mesh workers = accept_workers(*master);
    master.reset();  // Before anyone can come back for the next rendezvous.
    uint32_t route = 0;
    for (const Descriptor& worker : workers) {
      if (route == 0 || is_loopback(route)) route = local_endpoint(worker).address;
    }
    Descriptor listener = open_own_port(route);
    endpoints_[0] = own_.listens_at;
    for (int32_t peer = 1; peer < own_.size; ++peer) {
      send_all(peer, workers[peer], bytes_of(peer));
      send_all(peer, workers[peer], std::as_bytes(std::span(endpoints_)));
    }
    return listener;
  }

  Mesh accept_workers(const Descriptor& master) {
    Mesh workers(own_.size);
    std::vector<std::string> folders;
    if (credentials_.secret.empty()) {
      credentials_.secret = random_secret();
      folders = secret_folders(member_);
    }
    Acceptor acceptor = acceptor_at(master, std::move(folders));
    std::string refused;
    for (std::string missing; !(missing = missing_from(workers)).empty();) {
      await_callers(acceptor, workers, missing, refused);
      for (Caller& caller : acceptor.collect()) {
        int32_t rank = rank_for(caller.hello, workers);
        if (rank > 0) {
          endpoints_[rank] = caller.hello.listens_at;
          workers[rank] = std::move(caller.socket);
          continue;
        }
        refused = fmt::format(" A caller from {} was turned away: it claimed to be {} of {}.",
                              remote_endpoint(caller.socket).host(), name(caller.hello.rank),
                              caller.hello.size);
        send_some(caller.socket, bytes_of(rank));
      }
    }
    return workers;
  }

  Acceptor acceptor_at(const Descriptor& listener, std::vector<std::string> folders = {}) const {
    return {listener,
            {credentials_, own_.mesh_count * own_.size, is_local_, std::move(folders)},
            ledger_};
  }

  int32_t rank_for(const Hello& hello, const Mesh& workers) const {
    if (hello.size != own_.size) return kSizeDiffers;
    for (int32_t rank = 1; rank < own_.size; ++rank) {
      if (workers[rank].is_open() || (hello.rank != rank && hello.rank != kAnyNode)) continue;
      if (hello.mesh_count != own_.mesh_count) {
        fail_fmt("rendezvous: ranks 0 and {} chose different transports", rank);
      }
      return rank;
    }
    return kRankIsTaken;
  }

  Descriptor join_master() {
    const Descriptor socket = connect_to_master();
    Descriptor listener = open_own_port(local_endpoint(socket).address);
    authenticate(0, socket);
    int32_t given = 0;
    receive_all(0, socket, bytes_of(given), "to gather the others");
    if (given == kRankIsTaken || given == kSizeDiffers) {
      refuse_fmt(
          "rendezvous: the job at {}{}. Check this process's numbers, or give its job another "
          "port.",
          master_address_,
          given == kRankIsTaken ? fmt::format(" has its {} already", name(own_.rank))
                                : fmt::format(" does not have {} {}s", own_.size, role_));
    }
    if (given < 1 || given >= own_.size || (own_.rank != kAnyNode && given != own_.rank)) lose(0);
    own_.rank = given;
    receive_all(0, socket, std::as_writable_bytes(std::span(endpoints_)), "to gather the others");
    return listener;
  }

  void authenticate(int peer, const Descriptor& socket) {
    const auto refuse_listener = [&](const char* why) {
      refuse_fmt(
          "rendezvous: what listens at {} is not this job's {}: {}. Give the job another port: "
          "with --master-port for `coppice launch`, or COPPICE_PORT under any other launcher.",
          remote_endpoint(socket), name(peer), why);
    };
    const auto refuse_secret = [&](const std::string& why) {
      refuse_fmt(
          "rendezvous at {}: {} cannot learn the job's secret. {} {} COPPICE_JOB_TOKEN to the same "
          "secret on all machines.",
          master_address_, name(own_.rank), name(0), why);
    };
    const auto receive = [&](std::span<std::byte> bytes) {
      receive_all(peer, socket, bytes, "to answer");
      return true;
    };
    using enum Introduction;
    switch (introduce(socket, member_, credentials_, own_, receive)) {
      case kTrusted: return;
      case kHungUp: lose(peer);
      case kAnotherUser: return refuse_listener("it is another user's");
      case kAnotherProgram: return refuse_listener("it is another program or version");
      case kWrongSecret: return refuse_listener("it does not know the job's secret");
      case kSecretWasGiven:
        return refuse_secret("was given one of its own, or belongs to another job. Set");
      case kNoSecretFile:
        return refuse_secret(
            fmt::format("has left no private file of this user's in {}. Unless it belongs to "
                        "another job, start in a folder that all machines share, or set",
                        join(secret_folders(member_), " or ")));
    }
  }

  Descriptor connect_to_master() {
    for (Clock::duration pause = 1ms;; pause = std::min<Clock::duration>(2 * pause, 100ms)) {
      int cause = 0;
      Descriptor socket = connect_to(
          master_address_, std::min(deadline_, Clock::now() + kTimeToConnect), ledger_, &cause);
      if (socket.is_open()) return socket;
      const std::string trouble = fmt::format(
          "{} does not answer at {} ({}).{} If it has started, check --master-addr and "
          "--master-port, or MASTER_ADDR and MASTER_PORT.",
          name(0), master_address_, system_message(cause),
          is_loopback(master_address_.address)
              ? " That is a loopback address, which leads to no other machine."
              : "");
      // Without a launcher, the port was open before any rank began.
      if (member_.launcher == Launcher::kNone) throw PeerError("rendezvous: " + trouble);
      if (Clock::now() >= deadline_) {
        fail_fmt("rendezvous: {} gave up after {}: {}", name(own_.rank), in_seconds(timeout_),
                 trouble);
      }
      warn_once(fmt::format("{} is still trying: {}", name(own_.rank), trouble));
      check_();
      std::this_thread::sleep_for(pause);
    }
  }

  Descriptor connect(int mesh, int peer) {
    int cause = 0;
    Descriptor socket =
        connect_to(endpoints_[peer], Clock::now() + member_.link_timeout, ledger_, &cause);
    if (!socket.is_open() && is_local_) lose(peer);
    if (!socket.is_open()) {
      fail_fmt(
          "rendezvous: {} cannot reach {} at {} ({}). Unless it has ended, that address is on "
          "the wrong network or behind a firewall: choose another with --interface.",
          name(own_.rank), name(peer), endpoints_[peer], system_message(cause));
    }
    own_.mesh = mesh;
    authenticate(peer, socket);
    return watched(std::move(socket));
  }

  void accept_higher_ranks(int mesh_count) {
    // Everyone has come by now, so a long wait means that somebody cannot get through.
    if (!is_local_) {
      timeout_ = 2 * member_.link_timeout;
      deadline_ = Clock::now() + timeout_;
    }
    for (int mesh = 0; mesh < mesh_count; ++mesh) {
      for (std::string missing; !(missing = missing_from(meshes_[mesh])).empty(); answer()) {
        await_callers(
            *acceptor_, meshes_[0], fmt::format("{} to call {}", missing, own_.listens_at),
            is_local_ ? "" : " If that is on the wrong network, choose another with --interface.");
      }
    }
  }

  Descriptor watched(Descriptor socket) const {
    if (!is_local_) watch_link(socket, member_.link_timeout);
    return socket;
  }

  // "rank 1, 2", of those above this one. Empty if all have come.
  std::string missing_from(const Mesh& mesh) const {
    constexpr int kMostNamed = 32;
    std::vector<std::string> named;
    int count = 0;
    for (int peer = own_.rank + 1; peer < own_.size; ++peer) {
      if (!mesh[peer].is_open() && ++count <= kMostNamed) named.push_back(std::to_string(peer));
    }
    if (count > kMostNamed) named.push_back(fmt::format("and {} more", count - kMostNamed));
    return count == 0 ? "" : fmt::format("{} {}", role_, join(named, ", "));
  }

  void await_callers(const Acceptor& acceptor, const Mesh& present, const std::string& awaited,
                     const std::string& advice) {
    std::vector<pollfd> sockets;
    for (const Descriptor& peer : present) sockets.push_back({peer.get(), POLLRDHUP});
    acceptor.watch(sockets);
    await(sockets, awaited, advice + acceptor.stranger());
    for (int peer = 0; peer < own_.size; ++peer) {
      if (sockets[peer].revents != 0) lose(peer);
    }
  }

  void send_all(int peer, const Descriptor& socket, std::span<const std::byte> bytes) {
    while (true) {
      const std::optional<size_t> count = send_some(socket, bytes);
      if (!count) lose(peer);
      if ((bytes = bytes.subspan(*count)).empty()) return;
      pollfd writable{socket.get(), POLLOUT};
      await({&writable, 1}, name(peer), "");
    }
  }

  void receive_all(int peer, const Descriptor& socket, std::span<std::byte> bytes,
                   const char* to_do) {
    while (!bytes.empty()) {
      std::vector<pollfd> sockets = {{socket.get(), POLLIN}};
      if (is_answering_) watch(sockets);  // `check_` serves them.
      await(sockets, fmt::format("{} {}", name(peer), to_do), "");
      const std::optional<size_t> count = receive_some(socket, bytes);
      if (!count) lose(peer);
      bytes = bytes.subspan(*count);
    }
  }

  // Sleeps for a moment at most.
  void await(std::span<pollfd> sockets, const std::string& awaited, const std::string& advice) {
    if (Clock::now() >= deadline_) {
      fail_fmt(
          "rendezvous at {}: {} waited {} for {}.{}", master_address_, name(own_.rank),
          in_seconds(timeout_), awaited,
          advice.empty() ? fmt::format(" Every {} must join within that time.", role_) : advice);
    }
    warn_once(fmt::format("{} still waits at {} for {}.{}", name(own_.rank), master_address_,
                          awaited, advice));
    check_();
    wait_for_any(sockets, std::min(deadline_, Clock::now() + kCheckInterval));
  }

  [[noreturn]] void lose(int peer) const {
    throw PeerError(fmt::format(
        "rendezvous at {}: {} hung up on {}. It has ended, or belongs to another job or user.",
        master_address_, name(peer), name(own_.rank)));
  }

  void warn_once(const std::string& text) {
    if (Clock::now() - began_ <= kTimeToWarn || std::exchange(has_warned_, true)) return;
    std::fprintf(stderr, "coppice: %s\n", text.c_str());
  }

  std::string name(int rank) const {
    return rank == kAnyNode ? "a node" : fmt::format("{} {}", role_, rank);
  }

  Membership member_;
  std::chrono::milliseconds timeout_;
  const Clock::time_point began_ = Clock::now();
  Clock::time_point deadline_ = began_ + timeout_;
  Ledger ledger_;
  const char* role_;
  std::function<void()> check_;
  Endpoint master_address_;
  const bool is_local_ = meets_on_loopback(member_);
  bool has_warned_ = false;
  bool is_answering_ = false;  // It has become the switchboard.
  Hello own_;
  Credentials credentials_;
  std::vector<Endpoint> endpoints_;
  std::vector<Mesh> meshes_;
  Descriptor listener_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace

Connections rendezvous(const Membership& membership, int mesh_count,
                       std::chrono::milliseconds timeout, const Ledger& ledger) {
  if (membership.port == 0) {
    fail_fmt(
        "rendezvous: the membership of rank {} is incomplete. Take it from "
        "Membership::from_environment() or Membership::new_job().",
        membership.rank);
  }
  if (membership.address.empty()) {
    refuse_fmt(
        "rendezvous: {} does not say where rank 0 runs. Set MASTER_ADDR to its host, as in {}",
        membership.launcher,
        membership.launcher == Launcher::kMpiexec
            ? "`MASTER_ADDR=HOST mpiexec ...`."
            : "`mpirun -x MASTER_ADDR=HOST`, or build with --config=mpi.");
  }
  const bool connects_all = membership.size <= kMostRanksFullyConnected;
  if (!connects_all) allow_descriptors(membership);
  auto meeting =
      std::make_unique<Rendezvous>(membership, mesh_count, timeout, ledger, "rank", [] {});
  std::vector<Mesh> meshes = meeting->run(connects_all);
  return {std::move(meshes), connects_all ? nullptr : std::move(meeting)};
}

NodeMesh rendezvous_nodes(const Membership& node, std::chrono::milliseconds timeout,
                          const std::function<void()>& check) {
  const Ledger ledger;  // A launcher has no runtime.
  Rendezvous nodes(node, 1, timeout, ledger, "node", check);
  Mesh mesh = std::move(nodes.run(true).front());
  return {std::move(mesh), nodes.secret()};
}

}  // namespace coppice::dist
