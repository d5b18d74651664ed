#include "dist/transport/last_deadline.h"

#include <cstdio>
#include <cstdlib>

#include "dist/launch/exit_status.h"

namespace coppice::dist {

LastDeadline::LastDeadline(const Ledger& ledger, std::chrono::milliseconds limit,
                           std::string last_words)
    : last_words_(std::move(last_words)),
      thread_(ledger, "last deadline", [this, limit] { watch(limit); }) {}

LastDeadline::~LastDeadline() {
  const std::lock_guard lock(mutex_);
  is_met_ = true;
  changed_.notify_all();
}

void LastDeadline::watch(std::chrono::milliseconds limit) {
  std::unique_lock lock(mutex_);
  if (changed_.wait_for(lock, limit, [this] { return is_met_; })) return;
  std::fprintf(stderr, "coppice: %s\n", last_words_.c_str());
  std::_Exit(kExitFailed);  // exit() would unload libraries under the thread that hangs in them.
}

}  // namespace coppice::dist
