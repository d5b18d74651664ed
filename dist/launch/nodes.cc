#include "dist/launch/nodes.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "base/text.h"

namespace coppice::dist {

// A message is one short line:
//
//   offer RANKS RESTARTS MAX_RESTARTS
//   stop SIGNAL
//   verdict IS_FINAL KIND STATUS CAUSE     (a RunResult)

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
  nodes_[index_].offer = offer;
  post(fmt::format("offer {} {} {}", offer.ranks, offer.restart_count, offer.max_restarts));
  for (const Node& other : nodes_) {
    while (!other.offer) {
      if (other.is_final) fail(other.result.cause);
      check();
      pollfd readable{other.socket.get(), POLLIN};
      wait_for_any({&readable, 1}, Clock::now() + std::chrono::milliseconds(100));
      pump();
    }
  }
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

int Nodes::max_restarts() const {
  int least = INT32_MAX;
  for (const Node& node : nodes_) least = std::min(least, node.offer->max_restarts);
  return least;
}

void Nodes::watch(std::vector<pollfd>& watched) const {
  for (const Node& node : nodes_) watched.push_back({node.socket.get(), POLLIN});
}

void Nodes::pump() {
  for (int from = 0; from < count(); ++from) {
    Node& node = nodes_[from];
    if (!node.socket.is_open()) continue;
    std::array<char, 4096> buffer;
    const std::optional<size_t> size =
        receive_some(node.socket, std::as_writable_bytes(std::span(buffer)));
    node.unparsed.append(buffer.data(), size.value_or(0));
    for (size_t end; (end = node.unparsed.find('\n')) != std::string::npos;) {
      handle_line(from, node.unparsed.substr(0, end));
      node.unparsed.erase(0, end + 1);
    }
    if (!size) {
      lose(from, fmt::format("the launcher of node {} has gone.", from));
    } else if (const std::string trouble = link_trouble(node.socket); !trouble.empty()) {
      lose(from,
           fmt::format("the link to node {} is cut, or that machine is down: {}.", from, trouble));
    }
  }
}

void Nodes::announce_stop(int signal) { post(fmt::format("stop {}", signal)); }

void Nodes::announce(const RunResult& result, bool is_final) {
  nodes_[index_].result = result;
  nodes_[index_].is_final = is_final;
  post(fmt::format("verdict {} {} {} {}", is_final ? 1 : 0, static_cast<int>(result.kind),
                   result.status, result.cause));
}

RunResult Nodes::result() const {
  const auto first =
      std::ranges::min_element(nodes_, {}, [](const Node& node) { return node.result.kind; });
  RunResult result = first->result;
  const auto from = first - nodes_.begin();
  if (from != index_ && result.is_failure() && result.kind != RunResult::Kind::kLostNode) {
    result.cause = fmt::format("on node {}, {}", from, result.cause);
  }
  return result;
}

bool Nodes::is_result_final() const { return std::ranges::all_of(nodes_, &Node::is_final); }

// An attempt's few lines always fit the socket's buffer.
void Nodes::post(const std::string& line) {
  const std::string text = line + '\n';
  for (const Node& node : nodes_) {
    if (node.socket.is_open()) send_some(node.socket, std::as_bytes(std::span(text)));
  }
}

void Nodes::handle_line(int from, const std::string& line) {
  Node& node = nodes_[from];
  std::istringstream words(line);
  std::string topic;
  words >> topic;
  if (topic == "offer") {
    Offer& offer = node.offer.emplace(Offer{});
    words >> offer.ranks >> offer.restart_count >> offer.max_restarts;
  } else if (topic == "stop") {
    words >> stop_signal_;
  } else if (topic == "verdict") {
    int kind = 0;
    words >> node.is_final >> kind >> node.result.status;
    node.result.kind = static_cast<RunResult::Kind>(kind);
    std::getline(words.ignore(), node.result.cause);
  }
}

void Nodes::lose(int from, const std::string& why) {
  Node& node = nodes_[from];
  node.socket = {};
  if (!std::exchange(node.is_final, true)) {
    node.result = {RunResult::Kind::kLostNode, kExitFailed, why};
  }
}

}  // namespace coppice::dist
