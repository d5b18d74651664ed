#pragma once

#include <pthread.h>

#include <functional>
#include <thread>
#include <utility>

#include "base/ledger.h"

namespace coppice {

// A named thread that the ledger counts, joined on destruction. Its owner must first tell `body`
// to return, and `body` must catch what it throws.
class Thread {
 public:
  Thread(const Ledger& ledger, const char* name, std::function<void()> body)
      : entry_(ledger.enter(Resource::kThreads)), thread_(std::move(body)) {
    pthread_setname_np(thread_.native_handle(), name);
  }

 private:
  Ledger::Entry entry_;
  std::jthread thread_;
};

}  // namespace coppice
