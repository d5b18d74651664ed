#include "dist/launch/reception.h"

#include "base/text.h"

namespace coppice::dist {
namespace {

// Beyond the job's own connections, how many may wait to introduce themselves.
constexpr int kMaxStrangers = 64;

}  // namespace

void Reception::watch(std::vector<pollfd>& sockets) const {
  for (const Caller& caller : waiting_) sockets.push_back({caller.socket.get(), POLLIN});
  sockets.push_back({listener_.get(), POLLIN});
}

std::vector<Caller> Reception::collect() {
  if (Descriptor socket = accept_from(listener_, ledger_); socket.is_open()) {
    waiting_.push_back({std::move(socket)});
  }
  std::vector<Caller> known;
  for (Caller& caller : waiting_) {
    const auto hello = std::as_writable_bytes(std::span(&caller.hello, 1));
    const std::optional<size_t> count = receive_some(caller.socket, hello.subspan(caller.received));
    if (count && (caller.received += *count) < hello.size()) continue;
    Descriptor socket = std::move(caller.socket);
    if (!count || caller.hello.protocol != Hello::kProtocol) continue;
    if (caller.hello.token == own_.token) {
      known.push_back({std::move(socket), caller.hello});
    } else {
      stranger_ = concat_text(" A caller from ", remote_endpoint(socket).host(),
                              " was turned away, because it has another job's token.");
    }
  }
  std::erase_if(waiting_, [](const Caller& caller) { return !caller.socket.is_open(); });
  if (std::ssize(waiting_) > kMaxStrangers + own_.mesh_count * own_.size) waiting_.pop_front();
  return known;
}

}  // namespace coppice::dist
