#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>

#include "base/thread.h"

namespace coppice::dist {

// For a call that may hang and cannot be interrupted, once the job has failed anyway. Unless it is
// destroyed in time, it prints `last_words` and ends the process with kExitFailed.
class LastDeadline {
 public:
  LastDeadline(const Ledger& ledger, std::chrono::milliseconds limit, std::string last_words);
  LastDeadline(const LastDeadline&) = delete;
  LastDeadline& operator=(const LastDeadline&) = delete;
  ~LastDeadline();

 private:
  void watch(std::chrono::milliseconds limit);

  std::string last_words_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_met_ = false;
  Thread thread_;  // Last, so that it starts after and is joined before the rest.
};

}  // namespace coppice::dist
