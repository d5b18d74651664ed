#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "base/ledger.h"

namespace coppice::cpu {

// Memory for the length of one kernel. It grows to the largest request so far, and no further.
class Scratch {
 public:
  explicit Scratch(Ledger ledger) : ledger_(std::move(ledger)) {}

  // Aligned to a page, and zeros until it is written. Valid until the next call.
  template <class T>
  T* get(int64_t count) {
    return static_cast<T*>(get_bytes(count * static_cast<int64_t>(sizeof(T))));
  }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  void* get_bytes(int64_t bytes);

  Ledger ledger_;
  std::unique_ptr<void, Free> memory_;
  int64_t capacity_ = 0;
  Ledger::Entry entry_;
};

}  // namespace coppice::cpu
