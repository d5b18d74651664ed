#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dist/launch/handshake.h"
#include "dist/launch/membership.h"

// Few launchers give their ranks a secret. But the ranks of a job belong to one user and share a
// folder, so rank 0 can hand them one in a file that nobody else may read.
namespace coppice::dist {

// The folders that a job's ranks may have in common. Nobody knows which they do, so all are used.
std::vector<std::string> secret_folders(const Membership& member, bool is_on_one_machine);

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

}  // namespace coppice::dist
