#include "dist/transport/control_channel.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.h"
#include "dist/system/exit_status.h"

namespace coppice::dist {
namespace {

// How much later than another rank this one may hear the same message.
constexpr std::chrono::seconds kLongestDelivery{2};
// A rank that aborts its transport drops this channel only afterwards.
constexpr std::chrono::seconds kTimeForNews{1};
// A waiting rank that did not look for this long was suspended, and likely the whole job with it.
constexpr std::chrono::seconds kLongestCheckGap{1};
// The heartbeat is sent between messages, none of which starts with it. One byte is never sent in
// part.
constexpr char kHeartbeat = '\x7f';
constexpr std::chrono::microseconds kTimeToKeepCore{2};
constexpr std::chrono::microseconds kTimeToSpin{200};

uint64_t digest_of(const std::string& text) {
  return std::hash<std::string>()(text) >> (64 - Mailbox::kBits);
}

}  // namespace

ControlChannel::ControlChannel(int rank, Mesh mesh, std::chrono::milliseconds timeout,
                               Observer* observer)
    : rank_(rank),
      peers_(mesh.size()),
      timeout_(timeout),
      observer_(observer != nullptr ? *observer : no_observer_) {
  for (int peer = 0; peer < size(); ++peer) {
    peers_[peer].socket = std::move(mesh[peer]);
    if (peer != rank) others_.push_back(peer);
  }
  observer_.add_heartbeat(this, [this] { send_heartbeat(); });
}

ControlChannel::~ControlChannel() { observer_.remove_heartbeat(this); }

void ControlChannel::agree_on(const std::string& collective) {
  begin(fmt::format("collective {} ({})", ++collective_count_, collective));
  for (const int peer : others_) put_digest(peer, activity_);
  if (digests_match(others_, activity_)) return;
  const std::vector<std::string> announced = gather(activity_);
  // Every rank has the same list, and so finds this for itself.
  for (int peer = 1; peer < size(); ++peer) {
    if (announced[peer] != announced[0]) disagree(0, announced[0], peer, announced[peer]);
  }
}

// Both peers are told before either is awaited, or a circle of ranks would wait for each other.
void ControlChannel::agree_on(const std::vector<Transfer>& transfers) {
  std::vector<std::string> texts;
  texts.reserve(transfers.size());
  for (const Transfer& transfer : transfers) texts.push_back(transfer.text);
  begin(join(texts, ", and "));
  for (const auto& [peer, text] : transfers) {
    mailbox_ != nullptr ? put_digest(peer, text) : post({&peer, 1}, Kind::kText, text);
  }
  for (const auto& [peer, text] : transfers) {
    if (digests_match({&peer, 1}, text)) continue;
    if (mailbox_ != nullptr) post({&peer, 1}, Kind::kText, text);
    await_texts({&peer, 1});
    const std::string theirs = take_text(peer);
    if (theirs == text) continue;
    rank_ < peer ? disagree(rank_, text, peer, theirs) : disagree(peer, theirs, rank_, text);
  }
}

void ControlChannel::begin(std::string activity) {
  activity_ = std::move(activity);
  observer_.note_collective(activity_);
  // Ranks that agree through the mailbox must still read the heartbeats that they are sent.
  if (Clock::now() >= next_link_check_) pump(Clock::now());
  throw_if_failed();
}

void ControlChannel::put_digest(int peer, const std::string& text) {
  if (mailbox_ != nullptr) mailbox_->put(peer, digest_of(text));
}

// False if there is no mailbox.
bool ControlChannel::digests_match(std::span<const int> peers, const std::string& text) {
  if (mailbox_ == nullptr) return false;
  const uint64_t own = digest_of(text);
  const Clock::time_point began = Clock::now();
  Clock::time_point last_all_present = began;
  bool all_match = true;
  bool has_slept = false;
  for (const int peer : peers) {
    std::optional<uint64_t> theirs;
    while (!(theirs = mailbox_->peek(peer))) {
      if (spin(began) || mailbox_->await_number(peer)) continue;
      has_slept = true;
      check(peer, began);
      if (mailbox_->peek(peer)) continue;
      // As in await_texts(), a rank that spoke and then left may be done.
      const auto absent = std::ranges::find_if(peers, [&](int other) { return has_left(other); });
      if (absent == peers.end()) last_all_present = Clock::now();
      for (const int other : peers) {
        if (has_left(other) && !mailbox_->peek(other)) lose(other);
      }
      if (absent != peers.end() && Clock::now() - last_all_present > kLongestDelivery) {
        lose(*absent);
      }
    }
    all_match = all_match && *theirs == own;
  }
  if (has_slept) observer_.note_wait_over();
  return all_match;
}

void ControlChannel::disagree(int first, const std::string& its, int second,
                              const std::string& others) {
  const std::string reason = fmt::format(
      "the ranks disagree: rank {} began {}, but rank {} began {}. Every rank must make the same "
      "calls in the same order.",
      first, its, second, others);
  // Ranks that have no part in a transfer must be told.
  if (!its.starts_with("collective") || !others.starts_with("collective")) give_up(reason);
  failure_ = std::make_exception_ptr(Error(reason));
  std::rethrow_exception(failure_);
}

std::vector<std::string> ControlChannel::gather(const std::string& text) {
  throw_if_failed();
  post(others_, Kind::kText, text);
  await_texts(others_);
  std::vector<std::string> texts(size());
  texts[rank_] = text;
  for (const int peer : others_) texts[peer] = take_text(peer);
  return texts;
}

std::string ControlChannel::take_text(int peer) {
  std::string text = std::move(peers_[peer].texts.front());
  peers_[peer].texts.pop_front();
  return text;
}

// Returns once each of `peers` has sent its text, and has been sent this rank's.
void ControlChannel::await_texts(std::span<const int> peers) {
  const Clock::time_point began = Clock::now();
  Clock::time_point last_all_present = began;
  std::string trouble;
  while (true) {
    int awaited = -1;
    int absent = -1;
    for (auto next = peers.rbegin(); next != peers.rend(); ++next) {
      const int peer = *next;
      if (has_left(peer)) absent = peer;
      if (!peers_[peer].texts.empty() && peers_[peer].unsent.empty()) continue;
      if (has_left(peer)) lose(peer);
      awaited = peer;
    }
    if (awaited < 0) break;
    // A rank that spoke and then left may have heard everyone, and be done. But then the texts
    // that this rank lacks are on their way.
    if (absent < 0) last_all_present = Clock::now();
    if (absent >= 0 && Clock::now() - last_all_present > kLongestDelivery) lose(absent);
    throw_if_failed();
    throw_if_overdue(awaited, began);
    // A round late, since a peer's text may have come just before the trouble that it then made.
    if (!trouble.empty()) give_up_or_blame(trouble);
    if (trouble_) trouble = trouble_();
    pump(spin(began) ? Clock::now() : Clock::now() + kCheckInterval);
  }
  observer_.note_wait_over();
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
  if (now - std::max(waiting_since, last_progress_) <= timeout_) return;
  observer_.note_giving_up(peer);
  fail_group<Error>(
      fmt::format("rank {} waited {} for rank {} in {}. That rank is stuck or stopped; if it is "
                  "only slow, raise the timeout.",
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
  post(others_, Kind::kFailure, reason);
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
  for (int peer = 0; peer < size(); ++peer) {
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
  has_just_posted_ = peers.size() == others_.size();
  for (const int rank : peers) {
    Peer& peer = peers_[rank];
    if (!peer.socket.is_open()) continue;
    peer.unsent.append(reinterpret_cast<const char*>(&header), sizeof header).append(text);
    flush(peer);
  }
}

void ControlChannel::flush(Peer& peer) {
  if (peer.unsent.empty()) return;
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
      continue;
    }
    if (peer.unparsed.size() < sizeof header) break;
    std::memcpy(&header, peer.unparsed.data(), sizeof header);
    if (peer.unparsed.size() < sizeof header + header.length) break;
    std::string text = peer.unparsed.substr(sizeof header, header.length);
    peer.unparsed.erase(0, sizeof header + header.length);
    if (header.kind == Kind::kText) {
      peer.texts.push_back(std::move(text));
    } else if (reported_failure_.empty()) {
      reported_failure_ = std::move(text);
    }
  }
}

// Sleeps until some connection is ready or the deadline comes, and serves those that are.
void ControlChannel::pump(Clock::time_point deadline) {
  std::vector<pollfd> watched;
  watched.reserve(size());
  for (const Peer& peer : peers_) {
    const short events = peer.unsent.empty() ? POLLIN : POLLIN | POLLOUT;
    watched.push_back({peer.has_left ? -1 : peer.socket.get(), events});
  }
  if (!wait_for_any(watched, deadline)) return;
  for (int peer = 0; peer < size(); ++peer) {
    if (watched[peer].revents == 0) continue;
    read(peers_[peer]);
    const std::lock_guard lock(sending_);
    flush(peers_[peer]);
  }
}

}  // namespace coppice::dist
