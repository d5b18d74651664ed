#include "dist/transport/control_channel.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/text.h"
#include "dist/system/exit_status.h"

namespace coppice::dist {
namespace {

// A rank that aborts its transport drops this channel only afterwards.
constexpr std::chrono::seconds kTimeForNews{1};
// A waiting rank that did not look for this long was suspended, and likely the whole job with it.
constexpr std::chrono::seconds kLongestCheckGap{1};
// The heartbeat is sent between messages, none of which starts with it. One byte is never sent in
// part.
constexpr char kHeartbeat = '\x7f';
constexpr std::chrono::milliseconds kLongestRelayGap{5000};
constexpr std::chrono::microseconds kTimeToKeepCore{2};
constexpr std::chrono::microseconds kTimeToSpin{200};

}  // namespace

ControlChannel::ControlChannel(int rank, Mesh mesh, std::chrono::milliseconds timeout,
                               Observer* observer, std::unique_ptr<Switchboard> switchboard)
    : rank_(rank),
      peers_(mesh.size()),
      switchboard_(std::move(switchboard)),
      timeout_(timeout),
      observer_(observer != nullptr ? *observer : no_observer_) {
  for (int peer = 0; peer < size(); ++peer) adopt(peer, std::move(mesh[peer]));
  std::vector<int> ranks(size());
  std::iota(ranks.begin(), ranks.end(), 0);
  everyone_ = std::make_shared<Team>(std::move(ranks), rank, size());
  observer_.add_heartbeat(this, [this] { send_heartbeat(); });
}

ControlChannel::~ControlChannel() { observer_.remove_heartbeat(this); }

// A higher rank calls this one instead, and until then what is posted to it is kept.
void ControlChannel::reach(int peer) {
  if (peer < rank_ && !peers_[peer].socket.is_open()) adopt(peer, call(0, peer));
}

Descriptor ControlChannel::call(int mesh, int peer) {
  try {
    return switchboard_->call(mesh, peer,
                              [this, peer, began = Clock::now()] { check(peer, began); });
  } catch (const PeerError&) {
    lose(peer);
  } catch (const Error& error) {
    throw_if_failed();
    give_up_or_blame(error.what());
  }
}

void ControlChannel::adopt(int peer, Descriptor socket) {
  if (!socket.is_open()) return;
  const std::lock_guard lock(sending_);
  peers_[peer].socket = std::move(socket);
  connected_.push_back(peer);
  flush(peers_[peer]);
}

Descriptor ControlChannel::data_connection(int peer) {
  reach(peer);
  if (peer < rank_) return call(1, peer);
  pump(Clock::now());
  Descriptor socket = switchboard_->take(1, peer);
  if (!socket.is_open() && has_left(peer)) lose(peer);
  return socket;
}

void ControlChannel::await_message(int peer, Clock::time_point waiting_since, int alarm) {
  throw_if_overdue(peer, waiting_since);
  const std::string trouble = trouble_ ? trouble_() : "";
  if (!trouble.empty()) give_up_or_blame(trouble);
  pump(spin(waiting_since) ? Clock::now() : Clock::now() + kCheckInterval, alarm);
}

void ControlChannel::sleep_until(Clock::time_point time) {
  while (Clock::now() < time) {
    std::this_thread::sleep_until(std::min(time, Clock::now() + kCheckInterval));
    throw_if_failed();
  }
}

bool ControlChannel::spin(Clock::time_point waiting_since) const {
  if (std::this_thread::get_id() != computing_thread_) return false;
  const Clock::duration waited = Clock::now() - waiting_since;
  if (waited > kTimeToSpin) return false;
  // The peer may be waiting for this very core.
  if (waited > kTimeToKeepCore) std::this_thread::yield();
  return true;
}

void ControlChannel::check(int peer, Clock::time_point waiting_since) {
  pump(Clock::now());
  throw_if_failed();
  throw_if_overdue(peer, waiting_since);
}

void ControlChannel::require_all_present() {
  pump(Clock::now());
  throw_if_failed();
  for (int peer = 0; peer < size(); ++peer) {
    if (has_left(peer)) lose(peer);
  }
}

void ControlChannel::throw_if_overdue(int peer, Clock::time_point waiting_since) {
  observer_.note_wait(peer);
  const Clock::time_point now = Clock::now();
  if (now - std::max(last_check_, waiting_since) > kLongestCheckGap) last_progress_ = now;
  last_check_ = now;
  // A rank that has yet to call has no connection whose end would show its death.
  if (switchboard_ && peer > rank_ && !peers_[peer].socket.is_open() &&
      now - std::max(waiting_since, last_probe_) > kLongestDelivery) {
    last_probe_ = now;
    if (switchboard_->has_gone(peer)) lose(peer);
  }
  if (now - std::max(waiting_since, last_progress_) <= timeout_) return;
  observer_.note_giving_up(peer);
  fail_group<Error>(
      fmt::format("rank {} waited {} for rank {} in {}. That rank is stuck, stopped or waiting "
                  "in another call; if it is only slow, raise the timeout.",
                  rank_, in_seconds(timeout_), peer, activity_));
}

void ControlChannel::lose(int peer) {
  // The peer may have left because of a third rank, and said so.
  pump(Clock::now());
  throw_if_failed();
  observer_.note_giving_up(peer);
  fail_group<PeerError>(fmt::format("rank {} has died or left the group: rank {} needed it for {}",
                                    peer, rank_, activity_));
}

void ControlChannel::give_up(const std::string& reason) {
  observer_.note_giving_up(kNoRank);
  fail_group<Error>(reason);
}

void ControlChannel::give_up_or_blame(const std::string& reason) {
  const Clock::time_point deadline = Clock::now() + kTimeForNews;
  for (require_all_present(); Clock::now() < deadline; require_all_present()) pump(deadline);
  give_up(reason);
}

template <class Exception>
void ControlChannel::fail_group(const std::string& reason) {
  failure_ = std::make_exception_ptr(Exception(reason));
  post(connected_, Kind::kFailure, reason);
  std::rethrow_exception(failure_);
}

void ControlChannel::throw_if_failed() {
  if (failure_) std::rethrow_exception(failure_);
  if (is_cancelled_) fail_fmt("{} was cancelled: its ProcessGroup is being destroyed", activity_);
  if (!reported_failure_.empty()) fail_group<PeerError>(reported_failure_);
  throw_if_cut_off();
}

void ControlChannel::throw_if_cut_off() {
  if (Clock::now() < next_link_check_) return;
  next_link_check_ = Clock::now() + std::chrono::seconds(1);
  for (const int peer : connected_) {
    const std::string trouble = link_trouble(peers_[peer].socket);
    if (trouble.empty()) continue;
    give_up(fmt::format(
        "the link from rank {} to rank {} is cut, or that machine is down: {}. This was in {}.",
        rank_, peer, trouble, activity_));
  }
}

std::string ControlChannel::failure_text() const {
  if (!failure_) return "";
  try {
    std::rethrow_exception(failure_);
  } catch (const Error& error) {
    return error.what();
  }
}

void ControlChannel::post(std::span<const int> peers, Kind kind, const std::string& text) {
  const Header header{kind, static_cast<uint32_t>(text.size())};
  const std::lock_guard lock(sending_);
  has_just_posted_ = std::ssize(peers) == size() - 1;
  for (const int rank : peers) {
    Peer& peer = peers_[rank];
    peer.unsent.append(reinterpret_cast<const char*>(&header), sizeof header).append(text);
    flush(peer);
  }
}

void ControlChannel::flush(Peer& peer) {
  if (peer.unsent.empty() || !peer.socket.is_open()) return;
  // If the peer has gone, read() finds out, after it has taken the peer's last words.
  peer.unsent.erase(0, send_some(peer.socket, std::as_bytes(std::span(peer.unsent))).value_or(0));
}

void ControlChannel::send_heartbeat() {
  const std::lock_guard lock(sending_);
  if (std::exchange(has_just_posted_, false)) return;  // That message was as good.
  for (const Peer& peer : peers_) {
    if (!peer.socket.is_open() || !peer.unsent.empty()) continue;
    send_some(peer.socket, std::as_bytes(std::span(&kHeartbeat, 1)));
  }
}

void ControlChannel::read(Peer& peer) {
  std::array<char, 4096> buffer;
  std::optional<size_t> count;
  do {
    count = receive_some(peer.socket, std::as_writable_bytes(std::span(buffer)));
    peer.unparsed.append(buffer.data(), count.value_or(0));
  } while (count == buffer.size());
  peer.has_left = !count;

  Header header;
  while (!peer.unparsed.empty()) {
    if (peer.unparsed.front() == kHeartbeat) {
      peer.unparsed.erase(0, 1);
      last_progress_ = Clock::now();
      observer_.note_peer_progress();
      if (switchboard_ && rank_ == 0 && last_progress_ >= next_relay_) {  // It alone reaches all.
        next_relay_ = last_progress_ + std::min(timeout_ / 10, kLongestRelayGap);
        send_heartbeat();
      }
      continue;
    }
    if (peer.unparsed.size() < sizeof header) break;
    std::memcpy(&header, peer.unparsed.data(), sizeof header);
    if (peer.unparsed.size() < sizeof header + header.length) break;
    std::string text = peer.unparsed.substr(sizeof header, header.length);
    peer.unparsed.erase(0, sizeof header + header.length);
    if (header.kind == Kind::kText) {
      peer.texts.push_back(std::move(text));
    } else if (header.kind == Kind::kOffer) {
      peer.offers.push_back({text[0] == 's', text[1] == '!', text.substr(2)});
    } else if (reported_failure_.empty()) {
      reported_failure_ = std::move(text);
    }
  }
}

// Sleeps until some connection is ready or the deadline comes, and serves those that are.
void ControlChannel::pump(Clock::time_point deadline, int alarm) {
  std::vector<pollfd> watched;
  watched.reserve(connected_.size() + 1);
  for (const int rank : connected_) {
    const Peer& peer = peers_[rank];
    const short events = peer.unsent.empty() ? POLLIN : POLLIN | POLLOUT;
    watched.push_back({peer.has_left ? -1 : peer.socket.get(), events});
  }
  watched.push_back({alarm, POLLIN});
  if (switchboard_) switchboard_->watch(watched);
  if (!wait_for_any(watched, deadline)) return;
  for (size_t i = 0; i < connected_.size(); ++i) {
    if (watched[i].revents == 0) continue;
    read(peers_[connected_[i]]);
    const std::lock_guard lock(sending_);
    flush(peers_[connected_[i]]);
  }
  const auto is_ready = [](const pollfd& socket) { return socket.revents != 0; };
  if (std::ranges::none_of(std::span(watched).subspan(connected_.size() + 1), is_ready)) return;
  switchboard_->answer();
  for (int peer = rank_ + 1; peer < size(); ++peer) adopt(peer, switchboard_->take(0, peer));
}

}  // namespace coppice::dist
