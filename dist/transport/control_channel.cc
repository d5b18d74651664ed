#include "dist/transport/control_channel.h"

#include <array>
#include <cstring>

#include "dist/launch/exit_status.h"
#include "dist/postmortem/flight_recorder.h"

namespace coppice::dist {
namespace {

// How much later than another rank this one may hear the same message.
constexpr std::chrono::seconds kLongestDelivery{2};
// A rank that aborts its transport drops this channel only afterwards.
constexpr std::chrono::seconds kTimeForNews{1};
// A waiting rank that did not look for this long was suspended, and likely the whole job with it.
constexpr std::chrono::seconds kLongestNap{1};
// Sent between messages, none of which starts with it. One byte is never sent in part.
constexpr char kProgress = '\x7f';

}  // namespace

ControlChannel::ControlChannel(int rank, Mesh mesh, std::chrono::milliseconds timeout,
                               FlightRecorder* recorder)
    : rank_(rank), peers_(mesh.size()), timeout_(timeout), recorder_(recorder) {
  for (int peer = 0; peer < size(); ++peer) peers_[peer].socket = std::move(mesh[peer]);
  if (recorder_ != nullptr) recorder_->add_messenger(this, [this] { tell_of_progress(); });
}

ControlChannel::~ControlChannel() {
  if (recorder_ != nullptr) recorder_->remove_messenger(this);
}

void ControlChannel::agree_on(const std::string& collective) {
  activity_ = concat_text("collective ", ++collective_count_, " (", collective, ')');
  if (recorder_ != nullptr) recorder_->note_collective(activity_);
  const std::vector<std::string> announced = gather(activity_);
  for (int peer = 1; peer < size(); ++peer) {
    if (announced[peer] == announced[0]) continue;
    // Every rank has the same list, and so finds this for itself.
    failure_ = std::make_exception_ptr(Error(concat_text(
        "the ranks disagree: rank 0 began ", announced[0], ", but rank ", peer, " began ",
        announced[peer], ". Every rank must make the same calls in the same order.")));
    std::rethrow_exception(failure_);
  }
}

std::vector<std::string> ControlChannel::gather(const std::string& text) {
  throw_if_failed();
  post(Kind::kText, text);
  await_texts();
  if (recorder_ != nullptr) recorder_->note_wait_over();
  std::vector<std::string> texts(size());
  texts[rank_] = text;
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank_) continue;
    texts[peer] = std::move(peers_[peer].texts.front());
    peers_[peer].texts.pop_front();
  }
  return texts;
}

// Returns once every peer has sent its text, and has been sent this rank's.
void ControlChannel::await_texts() {
  const Clock::time_point began = Clock::now();
  Clock::time_point last_all_present = began;
  std::string trouble;
  while (true) {
    int awaited = -1;
    int absent = -1;
    for (int peer = size() - 1; peer >= 0; --peer) {
      if (peer == rank_) continue;
      if (has_left(peer)) absent = peer;
      if (!peers_[peer].texts.empty() && peers_[peer].unsent.empty()) continue;
      if (has_left(peer)) lose(peer);
      awaited = peer;
    }
    if (awaited < 0) return;
    // A rank that spoke and then left may have heard everyone, and be done. But then the texts
    // that this rank lacks are on their way.
    if (absent < 0) last_all_present = Clock::now();
    if (absent >= 0 && Clock::now() - last_all_present > kLongestDelivery) lose(absent);
    throw_if_failed();
    throw_if_overdue(awaited, began);
    // A round late, since a peer's text may have come just before the trouble that it then made.
    if (!trouble.empty()) give_up_or_blame(trouble);
    if (trouble_) trouble = trouble_();
    pump(Clock::now() + kCheckInterval);
  }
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
  if (recorder_ != nullptr) recorder_->note_wait(peer);
  const Clock::time_point now = Clock::now();
  if (now - std::max(last_look_, waiting_since) > kLongestNap) last_progress_ = now;
  last_look_ = now;
  if (now - std::max(waiting_since, last_progress_) <= timeout_) return;
  if (recorder_ != nullptr) recorder_->note_giving_up(peer);
  fail_group<Error>(concat_text(
      "rank ", rank_, " waited ", in_seconds(timeout_), " for rank ", peer, " in ", activity_,
      ". That rank is stuck or stopped; if it is only ", "slow, raise the timeout."));
}

void ControlChannel::lose(int peer) {
  // The peer may have left because of a third rank, and said so.
  pump(Clock::now());
  throw_if_failed();
  if (recorder_ != nullptr) recorder_->note_giving_up(peer);
  fail_group<PeerError>(concat_text("rank ", peer, " has died or left the group: rank ", rank_,
                                    " needed it for ", activity_));
}

void ControlChannel::give_up(const std::string& reason) {
  if (recorder_ != nullptr) recorder_->note_giving_up(kNoRank);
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
  post(Kind::kFailure, reason);
  std::rethrow_exception(failure_);
}

void ControlChannel::throw_if_failed() {
  if (failure_) std::rethrow_exception(failure_);
  if (is_cancelled_) fail(activity_, " was cancelled: its ProcessGroup is being destroyed");
  if (!reported_failure_.empty()) fail_group<PeerError>(reported_failure_);
  throw_if_cut_off();
}

void ControlChannel::throw_if_cut_off() {
  if (Clock::now() < next_link_check_) return;
  next_link_check_ = Clock::now() + std::chrono::seconds(1);
  for (int peer = 0; peer < size(); ++peer) {
    const std::string trouble = link_trouble(peers_[peer].socket);
    if (trouble.empty()) continue;
    give_up(concat_text("the link from rank ", rank_, " to rank ", peer,
                        " is cut, or that machine is down: ", trouble, ". This was in ", activity_,
                        '.'));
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

void ControlChannel::post(Kind kind, const std::string& text) {
  const Header header{kind, static_cast<uint32_t>(text.size())};
  const std::lock_guard lock(sending_);
  has_just_posted_ = true;
  for (Peer& peer : peers_) {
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

void ControlChannel::tell_of_progress() {
  const std::lock_guard lock(sending_);
  if (std::exchange(has_just_posted_, false)) return;  // That has shown it.
  for (const Peer& peer : peers_) {
    if (!peer.socket.is_open() || !peer.unsent.empty()) continue;
    send_some(peer.socket, std::as_bytes(std::span(&kProgress, 1)));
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
    if (peer.unparsed.front() == kProgress) {
      peer.unparsed.erase(0, 1);
      last_progress_ = Clock::now();
      if (recorder_ != nullptr) recorder_->note_peer_progress();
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
