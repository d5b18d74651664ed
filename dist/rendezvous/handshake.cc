#include "dist/rendezvous/handshake.h"

#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "base/sha256.h"
#include "base/text.h"
#include "dist/rendezvous/membership.h"
#include "dist/rendezvous/socket.h"
#include "dist/system/environment.h"

namespace coppice::dist {
namespace {

template <class T>
void append(std::vector<unsigned char>& bytes, const T& value) {
  static_assert(std::has_unique_object_representations_v<T>, "padding has no fixed value");
  const auto* first = reinterpret_cast<const unsigned char*>(&value);
  bytes.insert(bytes.end(), first, first + sizeof value);
}

namespace fs = std::filesystem;

constexpr std::string_view kHeading = "The secret of a Coppice job while its ranks meet.\n";

std::string file_name(const Nonce& name) {
  return ".coppice-secret-" + std::string(name.begin(), name.end());
}

// The folder and those above it, the nearest first.
std::vector<fs::path> self_and_parents(const std::string& folder) {
  std::error_code ignored;
  std::vector<fs::path> all = {fs::absolute(folder, ignored)};
  while (all.back().has_relative_path()) all.push_back(all.back().parent_path());
  return all;
}

// Some file systems ignore the mode that a file is made with.
bool is_private(const Descriptor& file) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

// Beyond the job's own connections, how many may wait to introduce themselves.
constexpr int kMaxStrangers = 64;

// A new connection's buffer has room for all of the handshake.
template <class T>
bool send_whole(const Descriptor& socket, const T& message) {
  return send_some(socket, std::as_bytes(std::span(&message, 1))) == sizeof message;
}

}  // namespace

std::string random_secret() {
  std::string noise(kSecretLength / 2, '\0');
  if (getrandom(noise.data(), noise.size(), 0) != std::ssize(noise)) {
    fail_fmt("cannot draw a secret for the job: {}", system_message(errno));
  }
  return sha256(noise);
}

Nonce random_nonce() {
  Nonce nonce{};
  random_secret().copy(nonce.data(), nonce.size());
  return nonce;
}

Proof Credentials::prove(Side side, const Challenge& challenge, Hello hello) const {
  hello.proof = {};
  std::vector<unsigned char> message(job_name.begin(), job_name.end());
  append(message, side);
  append(message, challenge);
  append(message, hello);
  Proof proof{};
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()), message.data(),
           message.size(), proof.data(), nullptr) == nullptr) {
    fail("rendezvous: OpenSSL could not compute an HMAC. Check its configuration (OPENSSL_CONF).");
  }
  return proof;
}

bool Credentials::verify(const Proof& proof, Side side, const Challenge& challenge,
                         const Hello& hello) const {
  // In constant time, which tells nothing of how much was right.
  return CRYPTO_memcmp(proof.data(), prove(side, challenge, hello).data(), proof.size()) == 0;
}

std::vector<std::string> secret_folders(const Membership& member) {
  std::vector<std::string> folders = member.shared_folders;
  std::error_code ignored;
  folders.insert(folders.end(), {fs::current_path(ignored), variable("HOME")});
  if (meets_on_loopback(member)) folders.emplace_back("/tmp");
  std::erase(folders, "");
  return folders;
}

SecretFile::SecretFile(const std::string& secret, const std::vector<std::string>& folders) {
  const std::string content = fmt::format("{}{}", kHeading, secret);
  for (const std::string& folder : folders) {
    for (const fs::path& place : self_and_parents(folder)) {
      if (std::error_code ignored; !fs::is_directory(place, ignored)) continue;
      const std::string path = place / file_name(name_);
      const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
      if (!file.is_open()) break;
      if (is_private(file) &&
          write(file.get(), content.data(), content.size()) == std::ssize(content)) {
        paths_.push_back(path);
      } else {
        unlink(path.c_str());
      }
      break;
    }
  }
}

SecretFile::~SecretFile() {
  for (const std::string& path : paths_) unlink(path.c_str());
}

std::optional<std::string> SecretFile::read(const Nonce& name,
                                            const std::vector<std::string>& folders) {
  // The name comes from a listener that has proved nothing yet.
  if (!std::ranges::all_of(name, [](unsigned char letter) { return std::isxdigit(letter) != 0; })) {
    return std::nullopt;
  }
  for (const std::string& folder : folders) {
    for (const fs::path& place : self_and_parents(folder)) {
      const Descriptor file(
          open((place / file_name(name)).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
      if (!is_private(file)) continue;
      std::string content(kHeading.size() + kSecretLength, '\0');
      if (::read(file.get(), content.data(), content.size()) == std::ssize(content) &&
          content.starts_with(kHeading)) {
        return content.substr(kHeading.size());
      }
    }
  }
  return std::nullopt;
}

// SO_PEERCRED serves only Unix sockets, so this asks as `ss -e` does: see sock_diag(7).
std::optional<uid_t> peer_user(const Descriptor& socket) {
  const Endpoint theirs = remote_endpoint(socket);
  const Endpoint ours = local_endpoint(socket);
  const struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } question{{.nlmsg_len = sizeof question,
              .nlmsg_type = SOCK_DIAG_BY_FAMILY,
              .nlmsg_flags = NLM_F_REQUEST},
             {.sdiag_family = AF_INET,
              .sdiag_protocol = IPPROTO_TCP,
              .idiag_states = ~0U,
              .id = {.idiag_sport = htons(static_cast<uint16_t>(theirs.port)),
                     .idiag_dport = htons(static_cast<uint16_t>(ours.port)),
                     .idiag_src = {theirs.address},
                     .idiag_dst = {ours.address},
                     .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const Descriptor kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const bool is_known = send(kernel.get(), &question, sizeof question, 0) == sizeof question &&
                        recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                        answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                        answer.body.idiag_state != TCP_LISTEN && answer.body.idiag_inode != 0;
  return is_known ? std::optional<uid_t>(answer.body.idiag_uid) : std::nullopt;
}

bool is_another_users(const Descriptor& socket) {
  return peer_user(socket).value_or(geteuid()) != geteuid();
}

Introduction introduce(const Descriptor& socket, const Membership& member, Credentials& credentials,
                       Hello hello, const std::function<bool(std::span<std::byte>)>& receive) {
  using enum Introduction;
  Challenge challenge;
  if (!receive(std::as_writable_bytes(std::span(&challenge, 1)))) return kHungUp;
  if (meets_on_loopback(member) && is_another_users(socket)) return kAnotherUser;
  if (challenge.protocol != kProtocol) return kAnotherProgram;
  if (credentials.secret.empty()) {
    if (challenge.secret_file == Nonce()) return kSecretWasGiven;
    const auto secret = SecretFile::read(challenge.secret_file, secret_folders(member));
    if (!secret) return kNoSecretFile;
    credentials.secret = *secret;
  }
  hello.nonce = random_nonce();
  hello.proof = credentials.prove(Side::kCaller, challenge, hello);
  // A new connection's buffer has room for it. If the other end has gone, the read will tell.
  send_some(socket, std::as_bytes(std::span(&hello, 1)));
  Proof proof{};
  if (!receive(std::as_writable_bytes(std::span(proof)))) return kHungUp;
  return credentials.verify(proof, Side::kListener, challenge, hello) ? kTrusted : kWrongSecret;
}

bool meets_on_loopback(const Membership& member) {
  return member.address == "localhost" || member.address.starts_with("127.");
}

Descriptor listen_for_job(const Membership& member, const Endpoint& address, const Ledger& ledger) {
  const bool is_here = is_own_address(address.address);
  if (!is_here && member.rank != 0) return {};
  // An address that is not among this machine's may still be forwarded to it.
  const bool is_exact = meets_on_loopback(member) || (is_here && !is_loopback(address.address));
  const Endpoint at{is_exact ? address.address : 0, address.port};
  return member.rank == 0 ? listen_at(at, ledger) : try_listen_at(at, ledger);
}

void Acceptor::watch(std::vector<pollfd>& sockets) const {
  for (const Caller& caller : waiting_) sockets.push_back({caller.socket.get(), POLLIN});
  sockets.push_back({listener_.get(), POLLIN});
}

std::vector<Caller> Acceptor::collect() {
  if (Descriptor socket = accept_from(listener_, ledger_); socket.is_open()) {
    challenge(std::move(socket));
  }
  const Credentials& credentials = options_.credentials;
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
  if (std::ssize(waiting_) > kMaxStrangers + options_.expected) waiting_.pop_front();
  return known;
}

void Acceptor::challenge(Descriptor socket) {
  if (options_.is_on_one_machine && is_another_users(socket)) {
    return note_stranger(socket, "it is another user's");
  }
  Candidate caller{{std::move(socket)}, {.nonce = random_nonce()}};
  if (!options_.secret_folders.empty()) {
    caller.secret_file = waiting_.empty()
                             ? std::make_shared<const SecretFile>(options_.credentials.secret,
                                                                  options_.secret_folders)
                             : waiting_.back().secret_file;
    caller.challenge.secret_file = caller.secret_file->name();
  }
  if (send_whole(caller.socket, caller.challenge)) waiting_.push_back(std::move(caller));
}

void Acceptor::note_stranger(const Descriptor& socket, const char* why) {
  stranger_ = fmt::format(" A caller from {} was turned away, because {}.",
                          remote_endpoint(socket).host(), why);
}

}  // namespace coppice::dist
