#include "dist/launch/lobby.h"

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "base/text.h"

namespace coppice::dist {
namespace {

using namespace std::chrono_literals;

// Once there are enough nodes, how long the rest of the last attempt's are awaited.
constexpr auto kTimeToReturn = 3s;
constexpr auto kTimeToWarn = 3s;
constexpr auto kCheckInterval = 50ms;
constexpr auto kTimeToConnect = 1s;
// The first node may also hang up because it is ending, but not this often in a row.
constexpr int kMostRefusals = 3;

// What the first node tells one that waits.
struct Seat {
  int32_t index = 0;  // 0 if there is none, because the job has ended.
  int32_t count = 0;
  int32_t port = 0;
  int32_t exit_status = 0;
};

// A new connection's buffer has room for it. If the other end has gone, a read will tell.
void send_seat(const Descriptor& socket, const Seat& seat) {
  send_some(socket, std::as_bytes(std::span(&seat, 1)));
}

// False if the other end has gone, or is cut off.
bool receive_whole(const Descriptor& socket, std::span<std::byte> bytes,
                   const std::function<void()>& check) {
  while (!bytes.empty()) {
    check();
    pollfd readable{socket.get(), POLLIN};
    wait_for_any({&readable, 1}, Clock::now() + kCheckInterval);
    const std::optional<size_t> count = receive_some(socket, bytes);
    if (!count || !link_trouble(socket).empty()) return false;
    bytes = bytes.subspan(*count);
  }
  return true;
}

// With no limit, since a spare node may wait for as long as the job runs.
std::optional<Seat> await_seat(const Descriptor& socket, const std::function<void()>& check,
                               StandardStreams& streams) {
  const Clock::time_point began = Clock::now();
  bool has_warned = false;
  Seat seat;
  const bool has_come = receive_whole(socket, std::as_writable_bytes(std::span(&seat, 1)), [&] {
    check();
    if (Clock::now() - began <= kTimeToWarn || std::exchange(has_warned, true)) return;
    streams.say(
        "this node waits: the job has too few nodes yet, or it is full and this is a spare.");
  });
  return has_come ? std::optional(seat) : std::nullopt;
}

}  // namespace

Lobby::Lobby(Membership node, const LaunchOptions& options, StandardStreams& streams)
    : node_(std::move(node)), options_(options), streams_(streams), may_be_first_(node_.rank <= 0) {
  node_.job_name += fmt::format(", {} to {} of them", options.nodes, options.max_nodes);
}

Lobby::Meeting Lobby::meet(int expected, const std::function<void()>& check) {
  Clock::time_point began = Clock::now();
  bool has_warned = false;
  const auto check_time = [&] {
    check();
    if (Clock::now() - began > options_.join_timeout) {
      fail_fmt(
          "the first node has not answered at {}:{} for {}. It alone holds the run folder, so no "
          "other takes its place. Unless the job has ended, start all launchers again.",
          node_.address, node_.port, in_seconds(options_.join_timeout));
    }
    if (Clock::now() - began <= kTimeToWarn || std::exchange(has_warned, true)) return;
    streams_.say(
        fmt::format("waiting up to {} for the first node, at {}:{}. The job cannot run without it.",
                    in_seconds(options_.join_timeout), node_.address, node_.port));
  };
  for (int refusals = 0; !acceptor_; std::this_thread::sleep_for(kCheckInterval)) {
    check_time();
    const std::optional<Endpoint> address = Endpoint::look_up(node_.address, node_.port);
    if (!address) continue;
    if (may_be_first_ && open_at(*address)) break;
    Descriptor socket = connect_to(*address, Clock::now() + kTimeToConnect, ledger_);
    if (!socket.is_open()) {
      refusals = 0;
      continue;
    }
    watch_link(socket, node_.link_timeout);
    // Afresh each time, since a first node that has come back has drawn another secret.
    Credentials credentials{node_.secret, node_.job_name};
    const auto receive = [&](std::span<std::byte> bytes) {
      return receive_whole(socket, bytes, check_time);
    };
    const bool is_trusted =
        introduce(socket, node_, credentials, {}, receive) == Introduction::kTrusted;
    refusals = is_trusted ? 0 : refusals + 1;
    if (refusals == kMostRefusals) {
      refuse_fmt(
          "what listens at {} is not this job's first node. Give all nodes the same --nnodes and "
          "--rdzv-id, and a folder that they share or one COPPICE_JOB_TOKEN. Give another job "
          "another port.",
          *address);
    }
    if (!is_trusted) continue;
    may_be_first_ = false;
    if (const std::optional<Seat> seat = await_seat(socket, check, streams_)) {
      if (seat->index == 0) throw JobHasEnded{seat->exit_status};
      Mesh mesh(seat->count);
      mesh[0] = std::move(socket);
      port_ = seat->port;
      return {seat->index, std::move(mesh), credentials.secret};
    }
    began = Clock::now();
  }
  return gather(expected, check);
}

// Makes this node the first, if the job's address is its own.
bool Lobby::open_at(const Endpoint& address) {
  listener_ = listen_for_job(node_, address, ledger_);
  if (!listener_.is_open()) return false;
  Acceptor::Options options{.expected = max_nodes(), .is_on_one_machine = meets_on_loopback(node_)};
  if (node_.secret.empty()) {
    node_.secret = random_secret();
    options.secret_folders = secret_folders(node_);
  }
  options.credentials = {node_.secret, node_.job_name};
  acceptor_.emplace(listener_, std::move(options), ledger_);
  return true;
}

Lobby::Meeting Lobby::gather(int expected, const std::function<void()>& check) {
  const Clock::time_point began = Clock::now();
  const auto last_call = ranks_port_.is_open() ? kTimeToReturn : options_.last_call;
  Clock::time_point last_too_few = began;
  bool has_warned = false;
  int count = 0;
  for (;; check()) {
    std::vector<pollfd> watched;
    watch(watched);
    wait_for_any(watched, Clock::now() + kCheckInterval);
    pump();
    count = std::min(1 + waiting(), max_nodes());
    const Clock::time_point now = Clock::now();
    if (count >= options_.nodes) {
      if (count >= std::min(expected, max_nodes()) || now - last_too_few > last_call) break;
      continue;
    }
    last_too_few = now;
    const std::string lack =
        fmt::format("the job has {} of the {} nodes that it needs at least", count, options_.nodes);
    if (now - began > options_.join_timeout) {
      fail_fmt(
          "{}, after {}. Start the launchers again with more nodes, or with a lower minimum in "
          "--nnodes.{}",
          lack, in_seconds(options_.join_timeout), acceptor_->stranger());
    }
    if (now - began <= kTimeToWarn || std::exchange(has_warned, true)) continue;
    streams_.say(
        fmt::format("{}. It waits up to {} for more.", lack, in_seconds(options_.join_timeout)));
  }
  // A new port each time, where no rank of an earlier attempt will call.
  ranks_port_ = reserve_port({local_endpoint(listener_).address}, ledger_);
  port_ = local_endpoint(ranks_port_).port;
  Mesh mesh(count);
  for (int index = 1; index < count; ++index) {
    mesh[index] = std::move(waiting_.front());
    waiting_.pop_front();
    send_seat(mesh[index], Seat{index, count, port_});
  }
  return {0, std::move(mesh), node_.secret};
}

void Lobby::watch(std::vector<pollfd>& watched) const {
  if (acceptor_) acceptor_->watch(watched);
}

void Lobby::pump() {
  if (!acceptor_) return;
  for (Caller& caller : acceptor_->collect()) {
    watch_link(caller.socket, node_.link_timeout);
    waiting_.push_back(std::move(caller.socket));
  }
  std::erase_if(waiting_, [](const Descriptor& socket) {
    std::array<std::byte, 1> nothing{};
    return !receive_some(socket, nothing) || !link_trouble(socket).empty();
  });
}

void Lobby::dismiss(int exit_status) {
  for (const Descriptor& socket : waiting_) send_seat(socket, Seat{.exit_status = exit_status});
  waiting_.clear();
}

}  // namespace coppice::dist
