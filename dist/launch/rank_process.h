#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "dist/launch/membership.h"

namespace coppice::dist {

// How a process ended: by a signal if that is not 0, and otherwise with an exit status.
struct Ending {
  int signal = 0;
  int status = 0;
};

// Owns one rank's process. The system kills it if the thread that started it ends, however that
// happens, and the destructor kills it if it still runs.
class RankProcess {
 public:
  // Throws an InputError if the program cannot be run.
  RankProcess(std::vector<std::string> command, const Membership& membership);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess();

  bool is_running() const { return pid_ > 0; }
  // Does not wait. Returns the ending once: at the first call after the process has ended.
  std::optional<Ending> collect();
  void send(int signal) const;

 private:
  pid_t pid_ = 0;
};

}  // namespace coppice::dist
