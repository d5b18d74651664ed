#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <utility>

#include "base/thread.h"
#include "dist/system/exit_status.h"

namespace coppice::dist {

// Guards a call that may hang and cannot be interrupted, once the job has failed anyway. Unless it
// is destroyed within `limit`, it prints `message` and ends the process with kExitFailed.
class ExitTimer {
 public:
  ExitTimer(const Ledger& ledger, std::chrono::milliseconds limit, std::string message)
      : message_(std::move(message)),
        thread_(ledger, "exit timer", [this, limit] { run(limit); }) {}
  ExitTimer(const ExitTimer&) = delete;
  ExitTimer& operator=(const ExitTimer&) = delete;
  ~ExitTimer() {
    const std::lock_guard lock(mutex_);
    is_cancelled_ = true;
    changed_.notify_all();
  }

 private:
  void run(std::chrono::milliseconds limit) {
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, limit, [this] { return is_cancelled_; })) return;
    std::fprintf(stderr, "coppice: %s\n", message_.c_str());
    std::_Exit(kExitFailed);  // exit() would unload libraries under the thread that hangs in them.
  }

  std::string message_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_cancelled_ = false;
  Thread thread_;  // Last, so that it starts after and is joined before the rest.
};

}  // namespace coppice::dist
