// What ranks say over the ControlChannel: their collectives, texts and offers. control_channel.cc
// carries those messages, and watches for failures.

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "dist/transport/control_channel.h"

namespace coppice::dist {
namespace {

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

void ControlChannel::begin_collective(Team& team, const std::string& collective) {
  // Not formatted, which would be a tenth of a small all-reduce.
  activity_.assign("collective ").append(std::to_string(++team.collective_count));
  activity_.append(" (").append(collective).append(")").append(team.name);
  note_beginning();
}

void ControlChannel::compare(const Team& team) {
  for (const std::vector<int>& partners : team.rounds) compare_with(partners);
}

// With a mailbox, only ranks whose digests differ send each other their texts.
void ControlChannel::compare_with(std::span<const int> peers) {
  for (const int peer : peers) reach(peer);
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
    if (std::ssize(peers) < size() - 1) give_up(reason);
    // Every rank has the same list, and so finds this for itself.
    failure_ = std::make_exception_ptr(Error(reason));
    std::rethrow_exception(failure_);
  }
}

void ControlChannel::begin(const std::string& activity) {
  activity_ = activity;
  note_beginning();
}

void ControlChannel::note_beginning() {
  observer_.note_collective(activity_);
  // Ranks that agree through the mailbox must still read the heartbeats that they are sent.
  const bool is_due = Clock::now() >= next_link_check_;
  if (is_due) pump(Clock::now());
  if (is_due || failure_ || is_cancelled_ || !reported_failure_.empty()) throw_if_failed();
}

std::vector<int> ControlChannel::differing_digests(std::span<const int> peers) {
  const uint64_t own = digest_of(activity_);
  for (const int peer : peers) mailbox_->put(peer, own);
  const auto agrees = [&](int peer) { return mailbox_->peek(peer) == own; };
  if (std::ranges::all_of(peers, agrees)) return {};  // The last to come need not read the clock.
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
      if (absent == peers.end() || switchboard_) last_all_present = Clock::now();
      for (const int other : peers) {
        const std::optional<uint64_t> digest = mailbox_->peek(other);
        // The awaited rank may be held up in another group by one that disagrees with this one.
        if (digest && *digest != own && Clock::now() - began > kLongestDelivery) {
          post({&other, 1}, Kind::kText, activity_);
          peers_[other].texts_due = 1;
          await_texts({&other, 1});
          disagree(activity_, other, take_text(other));
        }
        if (digest) continue;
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
    const int limit = std::min(stride * team.radix(), team.size());
    std::vector<int> partners;
    for (int distance = stride; distance < limit; distance += stride) {
      const int to = team.neighbour(-distance);
      const int from = team.neighbour(distance);
      const int count = std::min(stride, limit - distance);
      reach(to);
      reach(from);
      for (int i = 0; i < count; ++i) post({&to, 1}, Kind::kText, texts[i]);
      peers_[from].texts_due = count;
      partners.insert(partners.end(), {to, from});
    }
    std::ranges::sort(partners);
    await_texts(partners);
    for (int distance = stride; distance < limit; ++distance) {
      texts.push_back(take_text(team.neighbour(distance / stride * stride)));
    }
  }
  std::ranges::rotate(texts, texts.end() - team.place);
  return texts;
}

void ControlChannel::offer(int peer, const Offer& offer) {
  reach(peer);
  post({&peer, 1}, Kind::kOffer,
       std::string{offer.is_send ? 's' : 'r', offer.is_blocking ? '!' : ' '} + offer.text);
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
    // that this rank lacks are on their way, unless the job is large and takes many rounds.
    if (absent < 0 || switchboard_) last_all_present = Clock::now();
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

}  // namespace coppice::dist
