#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "dist/launch/handshake.h"
#include "dist/launch/secret_file.h"
#include "dist/launch/socket.h"

namespace coppice::dist {

// A connection that has proved that it belongs to the job.
struct Caller {
  Descriptor socket;
  Hello hello;
};

// Takes the connections that come to a port, and keeps strangers from the job: one that says the
// wrong thing is dropped, and a silent one delays nobody.
class Reception {
 public:
  struct Rules {
    Credentials credentials;
    int expected = 0;                         // How many of the job's own may call at once.
    bool is_on_one_machine = false;           // Other users are then dropped unheard.
    std::vector<std::string> secret_folders;  // Empty if callers know the secret already.
  };

  Reception(const Descriptor& listener, Rules rules, const Ledger& ledger)
      : listener_(listener), rules_(std::move(rules)), ledger_(ledger) {}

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
  Rules rules_;
  const Ledger& ledger_;
  std::deque<Candidate> waiting_;
  std::string stranger_;
};

}  // namespace coppice::dist
