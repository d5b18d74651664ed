#include "dist/launch/reception.h"

#include "base/text.h"
#include "dist/launch/peer_user.h"

namespace coppice::dist {
namespace {

// Beyond the job's own connections, how many may wait to introduce themselves.
constexpr int kMaxStrangers = 64;

// A new connection's buffer has room for all of the handshake.
template <class T>
bool send_whole(const Descriptor& socket, const T& message) {
  return send_some(socket, std::as_bytes(std::span(&message, 1))) == sizeof message;
}

}  // namespace

void Reception::watch(std::vector<pollfd>& sockets) const {
  for (const Caller& caller : waiting_) sockets.push_back({caller.socket.get(), POLLIN});
  sockets.push_back({listener_.get(), POLLIN});
}

std::vector<Caller> Reception::collect() {
  if (Descriptor socket = accept_from(listener_, ledger_); socket.is_open()) {
    challenge(std::move(socket));
  }
  const Credentials& credentials = rules_.credentials;
  std::vector<Caller> known;
  for (Candidate& caller : waiting_) {
    const auto bytes = std::as_writable_bytes(std::span(&caller.hello, 1));
    const std::optional<size_t> count = receive_some(caller.socket, bytes.subspan(caller.received));
    if (count && (caller.received += *count) < bytes.size()) continue;
    Descriptor socket = std::move(caller.socket);
    const Hello& hello = caller.hello;
    if (!count || hello.protocol != kProtocol) continue;
    if (!credentials.verify(hello.proof, Side::kCaller, caller.challenge, hello)) {
      note_stranger(socket, "it has another job's name or secret");
    } else if (send_whole(socket, credentials.prove(Side::kListener, caller.challenge, hello))) {
      known.push_back({std::move(socket), hello});
    }
  }
  std::erase_if(waiting_, [](const Caller& caller) { return !caller.socket.is_open(); });
  if (std::ssize(waiting_) > kMaxStrangers + rules_.expected) waiting_.pop_front();
  return known;
}

void Reception::challenge(Descriptor socket) {
  if (rules_.is_on_one_machine && is_another_users(socket)) {
    return note_stranger(socket, "it is another user's");
  }
  Candidate caller{{std::move(socket)}, {.nonce = random_nonce()}};
  if (!rules_.secret_folders.empty()) {
    caller.secret_file = waiting_.empty() ? std::make_shared<const SecretFile>(
                                                rules_.credentials.secret, rules_.secret_folders)
                                          : waiting_.back().secret_file;
    caller.challenge.secret_file = caller.secret_file->name();
  }
  if (send_whole(caller.socket, caller.challenge)) waiting_.push_back(std::move(caller));
}

void Reception::note_stranger(const Descriptor& socket, const char* why) {
  stranger_ = fmt::format(" A caller from {} was turned away, because {}.",
                          remote_endpoint(socket).host(), why);
}

}  // namespace coppice::dist
