#include "dist/transport/control_channel.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <numeric>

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

std::string disagreement(int first, const std::string& its, int second, const std::string& others) {
  return fmt::format(
      "the ranks disagree: rank {} began {}, but rank {} began {}. Every rank must make the same "
      "calls in the same order.",
      first, its, second, others);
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
  std::vector<int> ranks(size());
  std::iota(ranks.begin(), ranks.end(), 0);
  everyone_ = std::make_shared<Team>(std::move(ranks), rank, size());
  observer_.add_heartbeat(this, [this] { send_heartbeat(); });
}

ControlChannel::~ControlChannel() { observer_.remove_heartbeat(this); }

void ControlChannel::agree_on(Team& team, const std::string& collective) {
  begin(fmt::format("collective {} ({}){}", ++team.collective_count, collective, team.name));
  for (const std::vector<int>& partners : team.rounds) compare_with(partners);
}

// With a mailbox, only ranks whose digests differ send each other their texts.
void ControlChannel::compare_with(std::span<const int> peers) {
  const std::vector<int> unsure =
      mailbox_ != nullptr ? differing_digests(peers) : std::vector(peers.begin(), peers.end());
  if (unsure.empty()) return;
  post(unsure, Kind::kText, activity_);
  for (const int peer : unsure) peers_[peer].texts_due = 1;
  await_texts(unsure);

  std::map<int, std::string> announced = {{rank_, activity_}};
  for (const int peer : peers) announced[peer] = activity_;
  for (const int peer : unsure) announced[peer] = take_text(peer);
  const auto& [first, its] = *announced.begin();
  for (const auto& [second, others] : announced) {
    if (others == its) continue;
    const std::string reason = disagreement(first, its, second, others);
    if (peers.size() < others_.size()) give_up(reason);
    // Every rank has the same list, and so finds this for itself.
    failure_ = std::make_exception_ptr(Error(reason));
    std::rethrow_exception(failure_);
  }
}

void ControlChannel::begin(std::string activity) {
  activity_ = std::move(activity);
  observer_.note_collective(activity_);
  // Ranks that agree through the mailbox must still read the heartbeats that they are sent.
  if (Clock::now() >= next_link_check_) pump(Clock::now());
  throw_if_failed();
}

std::vector<int> ControlChannel::differing_digests(std::span<const int> peers) {
  const uint64_t own = digest_of(activity_);
  for (const int peer : peers) mailbox_->put(peer, own);
  const Clock::time_point began = Clock::now();
  Clock::time_point last_all_present = began;
  std::vector<int> differing;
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
        if (mailbox_->peek(other)) continue;
        require_no_offer(other);
        if (has_left(other)) lose(other);
      }
      if (absent != peers.end() && Clock::now() - last_all_present > kLongestDelivery) {
        lose(*absent);
      }
    }
    if (*theirs != own) differing.push_back(peer);
  }
  if (has_slept) observer_.note_wait_over();
  return differing;
}

// A rank finishes its transfers before a collective. So one that has made an offer, and has not
// announced this collective, never will.
void ControlChannel::require_no_offer(int peer) {
  if (!peers_[peer].offers.empty()) disagree(activity_, peer, peers_[peer].offers.front().text);
}

void ControlChannel::disagree(const std::string& ours, int peer, const std::string& theirs) {
  give_up(rank_ < peer ? disagreement(rank_, ours, peer, theirs)
                       : disagreement(peer, theirs, rank_, ours));
}

// Bruck's all-gather. A rank that holds the texts of the `stride` ranks from itself on passes them
// back by 1, 2 and 3 strides, and so holds four times as many after each round.
std::vector<std::string> ControlChannel::gather(const Team& team, const std::string& text) {
  throw_if_failed();
  std::vector<std::string> texts = {text};
  for (int stride = 1; stride < team.size(); stride *= team.radix()) {
    const int reach = std::min(stride * team.radix(), team.size());
    std::vector<int> partners;
    for (int distance = stride; distance < reach; distance += stride) {
      const int to = team.neighbour(-distance);
      const int from = team.neighbour(distance);
      const int count = std::min(stride, reach - distance);
      for (int i = 0; i < count; ++i) post({&to, 1}, Kind::kText, texts[i]);
      peers_[from].texts_due = count;
      partners.insert(partners.end(), {to, from});
    }
    std::ranges::sort(partners);
    await_texts(partners);
    for (int distance = stride; distance < reach; ++distance) {
      texts.push_back(take_text(team.neighbour(distance / stride * stride)));
    }
  }
  std::ranges::rotate(texts, texts.end() - team.place);
  return texts;
}

void ControlChannel::offer(int peer, const Offer& offer) {
  post({&peer, 1}, Kind::kOffer,
       std::string{offer.is_send ? 's' : 'r', offer.is_blocking ? '!' : ' '} + offer.text);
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

std::string ControlChannel::take_text(int peer) {
  std::string text = std::move(peers_[peer].texts.front());
  peers_[peer].texts.pop_front();
  --peers_[peer].texts_due;
  return text;
}

// Returns once each of `peers` has sent the texts that are due, and has been sent this rank's.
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
      const bool has_spoken = peers_[peer].texts.size() >= peers_[peer].texts_due;
      if (has_spoken && peers_[peer].unsent.empty()) continue;
      if (!has_spoken) require_no_offer(peer);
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
  watched.reserve(size() + 1);
  for (const Peer& peer : peers_) {
    const short events = peer.unsent.empty() ? POLLIN : POLLIN | POLLOUT;
    watched.push_back({peer.has_left ? -1 : peer.socket.get(), events});
  }
  watched.push_back({alarm, POLLIN});
  if (!wait_for_any(watched, deadline)) return;
  for (int peer = 0; peer < size(); ++peer) {
    if (watched[peer].revents == 0) continue;
    read(peers_[peer]);
    const std::lock_guard lock(sending_);
    flush(peers_[peer]);
  }
}

}  // namespace coppice::dist
