#include "dist/launch/nodes.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <sstream>

#include "base/text.h"

namespace coppice::dist {
namespace {

using Kind = RunResult::Kind;

constexpr std::chrono::milliseconds kBeatInterval{500};

std::string verdict(const RunResult& result, bool is_final) {
  return fmt::format("verdict {} {} {} {}", is_final ? 1 : 0, static_cast<int>(result.kind),
                     result.status, result.cause);
}

}  // namespace

// A message is one short line, after the number of the node that it is about:
//
//   offer RANKS RESTARTS MAX_RESTARTS FAILURES
//   stop SIGNAL
//   verdict IS_FINAL KIND STATUS CAUSE     (a RunResult)
//
// An elastic job also has these, and an empty line as a heartbeat:
//
//   admit                                  (the first node has a new one waiting)
//   leave SIGNAL

Nodes::Nodes(const Membership& node, const Offer& offer, std::chrono::milliseconds timeout,
             const std::function<void()>& check)
    : nodes_(node.size), secret_(node.secret) {
  if (count() > 1) {
    auto [mesh, secret] = rendezvous_nodes(node, timeout, check);
    secret_ = std::move(secret);
    for (int i = 0; i < count(); ++i) {
      if (!mesh[i].is_open()) index_ = i;
      nodes_[i].socket = std::move(mesh[i]);
    }
  }
  exchange(offer, check);
  for (const Node& other : nodes_) {
    if (!other.offer) fail(result().cause);
  }
}

Nodes::Nodes(Lobby& lobby, int expected, const Offer& offer, const std::function<void()>& check)
    : lobby_(&lobby) {
  Lobby::Meeting meeting = lobby.meet(expected, check);
  index_ = meeting.index;
  secret_ = std::move(meeting.secret);
  for (Descriptor& socket : meeting.mesh) nodes_.push_back({std::move(socket)});
  exchange(offer, check);
}

void Nodes::exchange(const Offer& offer, const std::function<void()>& check) {
  post(index_, fmt::format("offer {} {} {} {}", offer.ranks, offer.restart_count,
                           offer.max_restarts, offer.failures));
  for (const Node& other : nodes_) {
    while (!other.offer) {
      if (other.is_final) return;
      check();
      std::vector<pollfd> watched;
      watch(watched);
      wait_for_any(watched, Clock::now() + std::chrono::milliseconds(100));
      pump();
    }
  }
}

bool Nodes::have_all_offered() const {
  return std::ranges::all_of(nodes_, [](const Node& node) { return node.offer.has_value(); });
}

int Nodes::ranks_before(int end) const {
  int sum = 0;
  for (int i = 0; i < end; ++i) sum += nodes_[i].offer->ranks;
  return sum;
}

int Nodes::restart_count() const {
  int most = 0;
  for (const Node& node : nodes_) most = std::max(most, node.offer->restart_count);
  return most;
}

int Nodes::failures() const {
  int most = 0;
  for (const Node& node : nodes_) most = std::max(most, node.offer->failures);
  return most;
}

int Nodes::max_restarts() const {
  int least = INT32_MAX;
  for (const Node& node : nodes_) least = std::min(least, node.offer->max_restarts);
  return least;
}

void Nodes::watch(std::vector<pollfd>& watched) const {
  for (const Node& node : nodes_) watched.push_back({node.socket.get(), POLLIN});
  if (lobby_ != nullptr) lobby_->watch(watched);
}

void Nodes::pump() {
  if (lobby_ != nullptr) tend_elastic_job();
  for (int from = 0; from < count(); ++from) {
    if (nodes_[from].socket.is_open()) read_from(from);
  }
}

void Nodes::read_from(int from) {
  Node& node = nodes_[from];
  std::array<char, 4096> buffer;
  const std::optional<size_t> size =
      receive_some(node.socket, std::as_writable_bytes(std::span(buffer)));
  if (size > 0U) node.heard_at = Clock::now();
  node.unparsed.append(buffer.data(), size.value_or(0));
  for (size_t end; (end = node.unparsed.find('\n')) != std::string::npos;) {
    const std::string line = node.unparsed.substr(0, end);
    node.unparsed.erase(0, end + 1);
    if (line.empty()) continue;
    if (lobby_ != nullptr) send(line, from);
    handle_line(line);
  }
  if (!size) {
    lose(from, fmt::format("the launcher of node {} has gone.", from));
  } else if (const std::string trouble = link_trouble(node.socket); !trouble.empty()) {
    lose(from,
         fmt::format("the link to node {} is cut, or that machine is down: {}.", from, trouble));
  } else if (lobby_ != nullptr && (nodes_[index_].is_final || !node.offer) &&
             Clock::now() - node.heard_at > lobby_->link_timeout()) {
    // Not while the ranks run, since a whole job may be suspended, one node after another.
    lose(from, fmt::format("the launcher of node {} is silent.", from));
  }
}

void Nodes::tend_elastic_job() {
  const Clock::time_point now = Clock::now();
  // With these, the launchers find a cut link when the ranks do, and see a brief cut too.
  if (now >= next_beat_) {
    send("", index_);
    next_beat_ = now + kBeatInterval;
  }
  for (const Node& node : nodes_) {
    if (node.socket.is_open() && 3 * (now - node.heard_at) > lobby_->link_timeout())
      faltered_at_ = now;
  }
  lobby_->pump();
  const bool has_room = count() < lobby_->max_nodes();
  if (has_room && lobby_->waiting() > 0 && stop_signal_ == 0) post(index_, "admit");
}

void Nodes::announce_stop(int signal) {
  is_stopping_ = true;
  const bool leaves = lobby_ != nullptr && index_ != 0;
  post(index_, fmt::format("{} {}", leaves ? "leave" : "stop", signal));
}

void Nodes::announce(const RunResult& result, bool is_final) {
  // TCP retries ever more seldom, so ranks may give up on a link that is up again.
  const bool blames_link = (result.kind == Kind::kFailed || result.kind == Kind::kLostPeer) &&
                           faltered_at_ && Clock::now() - *faltered_at_ < lobby_->link_timeout();
  const RunResult cut{Kind::kLostNode, kExitFailed, "a link between the nodes went silent."};
  post(index_, verdict(blames_link ? cut : result, is_final));
}

RunResult Nodes::result() const {
  const auto first =
      std::ranges::min_element(nodes_, {}, [](const Node& node) { return node.result.kind; });
  RunResult result = first->result;
  const auto from = first - nodes_.begin();
  if (from != index_ && result.is_failure() && result.kind != Kind::kLostNode) {
    result.cause = fmt::format("on node {}, {}", from, result.cause);
  }
  return result;
}

bool Nodes::is_result_final() const { return std::ranges::all_of(nodes_, &Node::is_final); }

std::string Nodes::change() const {
  if (lobby_ == nullptr || is_stopping_) return "";
  const Kind kind = result().kind;
  // A program that was stopped for a change may exit with 0, though it has not finished.
  if (kind == Kind::kDone && is_result_final()) return change_;
  // Whatever else has gone wrong may be an effect of the loss. If not, it will happen again.
  for (const Node& node : nodes_) {
    const bool counts = kind != Kind::kBadInput || &node == &nodes_.front();
    if (counts && node.result.kind == Kind::kLostNode) return node.result.cause;
  }
  return kind == Kind::kBadInput ? "" : change_;
}

int Nodes::expected_next() const {
  const auto left = static_cast<int>(std::ranges::count_if(nodes_, &Node::has_left));
  return count() - left + lobby_->waiting();
}

// An attempt's few lines always fit the socket's buffer.
void Nodes::send(const std::string& line, int except) {
  const std::string text = line + '\n';
  for (int to = 0; to < count(); ++to) {
    const Descriptor& socket = nodes_[to].socket;
    if (to != except && socket.is_open()) send_some(socket, std::as_bytes(std::span(text)));
  }
}

// To all nodes, this one too.
void Nodes::post(int about, const std::string& message) {
  const std::string line = fmt::format("{} {}", about, message);
  send(line, about);
  handle_line(line);
}

void Nodes::handle_line(const std::string& line) {
  std::istringstream words(line);
  int about = 0;
  std::string topic;
  words >> about >> topic;
  Node& node = nodes_.at(about);
  if (topic == "offer") {
    Offer& offer = node.offer.emplace(Offer{});
    words >> offer.ranks >> offer.restart_count >> offer.max_restarts >> offer.failures;
  } else if (topic == "stop") {
    words >> stop_signal_;
    is_stopping_ = true;
  } else if (topic == "admit") {
    stop_signal_ = SIGTERM;
    change_ = "another node has come.";
  } else if (topic == "leave") {
    words >> stop_signal_;
    node.has_left = true;
    change_ = fmt::format("node {} is asked to stop, and leaves.", about);
  } else if (topic == "verdict") {
    int kind = 0;
    words >> node.is_final >> kind >> node.result.status;
    node.result.kind = static_cast<Kind>(kind);
    std::getline(words.ignore(), node.result.cause);
  }
}

void Nodes::lose(int from, const std::string& why) {
  nodes_[from].socket = {};
  nodes_[from].has_left = true;
  const std::string lost = verdict({Kind::kLostNode, kExitFailed, why}, /*is_final=*/true);
  // Without the first node, an elastic job hears no more of any other.
  const bool loses_all = lobby_ != nullptr && from == 0;
  for (int node = 0; node < count(); ++node) {
    if (nodes_[node].is_final || !(node == from || (loses_all && node != index_))) continue;
    const std::string line = fmt::format("{} {}", node, lost);
    if (lobby_ != nullptr) send(line, from);
    handle_line(line);
  }
}

}  // namespace coppice::dist
