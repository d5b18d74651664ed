#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "dist/rendezvous/membership.h"
#include "dist/rendezvous/socket.h"

// How the two ends of a connection prove that they know the job's secret, without sending it:
//
//   listener -> caller   Challenge
//   caller -> listener   Hello, which ends in the caller's Proof
//   listener -> caller   the listener's Proof
//
// Both proofs cover a nonce from each end, so neither is of use on another connection.

namespace coppice::dist {

using Protocol = std::array<char, 8>;
using Nonce = std::array<char, 32>;
using Proof = std::array<unsigned char, 32>;

inline constexpr Protocol kProtocol = {'c', 'o', 'p', 'p', 'i', 'c', 'e', '2'};

inline constexpr int kSecretLength = 64;

// 256 random bits, as hexadecimal digits.
std::string random_secret();
// Hexadecimal digits, so that it can name a file.
Nonce random_nonce();

struct Challenge {
  Protocol protocol = kProtocol;
  Nonce nonce{};
  Nonce secret_file{};  // Names the SecretFile, or is zeros if callers must know the secret.
};

struct Hello {
  Protocol protocol = kProtocol;
  Nonce nonce{};
  int32_t rank = 0;
  int32_t size = 0;
  int32_t mesh = 0;
  int32_t mesh_count = 0;
  Endpoint listens_at;
  Proof proof{};
};

enum class Side : char { kCaller, kListener };

// Only those who agree on both can prove anything to each other.
struct Credentials {
  // An HMAC-SHA256 of the side, the job's name and both messages.
  Proof prove(Side side, const Challenge& challenge, Hello hello) const;
  bool verify(const Proof& proof, Side side, const Challenge& challenge, const Hello& hello) const;

  std::string secret;
  std::string job_name;
};

// Few launchers give their ranks a secret. But the ranks of a job belong to one user and share a
// folder, so rank 0 can hand them one in a file that nobody else may read.

// The folders that a job's ranks may have in common. Nobody knows which they do, so all are used.
std::vector<std::string> secret_folders(const Membership& member);

// Holds a secret while this lives, with a copy in each folder that can keep it private. For a
// folder that does not exist yet, the nearest one above it serves.
class SecretFile {
 public:
  SecretFile(const std::string& secret, const std::vector<std::string>& folders);
  SecretFile(const SecretFile&) = delete;
  SecretFile& operator=(const SecretFile&) = delete;
  ~SecretFile();

  const Nonce& name() const { return name_; }

  // Nothing unless there is a copy that is this user's alone: anyone may have planted another.
  static std::optional<std::string> read(const Nonce& name,
                                         const std::vector<std::string>& folders);

 private:
  Nonce name_ = random_nonce();
  std::vector<std::string> paths_;
};

// Who holds the other end of a TCP connection within this machine, once that end has been accepted.
// Nothing if it has closed, or if the kernel does not say, as in some sandboxes.
std::optional<uid_t> peer_user(const Descriptor& socket);

// Whether the kernel says that it is not this process's user.
bool is_another_users(const Descriptor& socket);

// How the caller's half of a handshake has ended.
enum class Introduction {
  kTrusted,
  kHungUp,
  kAnotherUser,
  kAnotherProgram,
  kSecretWasGiven,  // To the listener, and not to the caller.
  kNoSecretFile,
  kWrongSecret
};

// The caller's half, on a new connection. With no secret in `credentials`, it takes the listener's
// file. `receive` fills its bytes, or returns false if the other end has gone.
Introduction introduce(const Descriptor& socket, const Membership& member, Credentials& credentials,
                       Hello hello, const std::function<bool(std::span<std::byte>)>& receive);

// Whether the job's address leads to no other machine. It goes by the name, since a machine's own
// often stands for 127.0.1.1 there, and for its real address elsewhere.
bool meets_on_loopback(const Membership& member);

// Listens at the job's address. Rank 0 must; for any other, the result is not open unless the
// address is this machine's, and free.
Descriptor listen_for_job(const Membership& member, const Endpoint& address, const Ledger& ledger);

// A connection that has proved that it belongs to the job.
struct Caller {
  Descriptor socket;
  Hello hello;
};

// The listener's half of the handshake, for any number of callers at once. One that fails it is
// dropped, and a silent one delays nobody.
class Acceptor {
 public:
  struct Options {
    Credentials credentials;
    int expected = 0;                         // How many of the job's own may call at once.
    bool is_on_one_machine = false;           // Other users are then dropped unheard.
    std::vector<std::string> secret_folders;  // Empty if callers know the secret already.
  };

  Acceptor(const Descriptor& listener, Options options, const Ledger& ledger)
      : listener_(listener), options_(std::move(options)), ledger_(ledger) {}

  // Adds what to sleep on until collect() may have more.
  void watch(std::vector<pollfd>& sockets) const;
  // Does not wait.
  std::vector<Caller> collect();
  // For messages: empty, or a sentence on the last stranger that called.
  const std::string& stranger() const { return stranger_; }

 private:
  struct Candidate : Caller {
    Challenge challenge;
    size_t received = 0;
    // The file lasts only while somebody needs it, so that a kill seldom leaves it behind.
    std::shared_ptr<const SecretFile> secret_file;
  };

  void challenge(Descriptor socket);
  void note_stranger(const Descriptor& socket, const char* why);

  const Descriptor& listener_;
  Options options_;
  const Ledger& ledger_;
  std::deque<Candidate> waiting_;
  std::string stranger_;
};

}  // namespace coppice::dist
