#pragma once

#include <cstddef>

namespace coppice::stand_in {

// A stack of its own, entered and left without a system call. x86-64 only.
class Fiber {
 public:
  // `body` starts at the first Resume(), and must never return.
  Fiber(void (*body)(void*), void* argument, size_t number);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // Runs the fiber until it calls Yield().
  void Resume();
  void Yield();

 private:
  static void Start(Fiber* fiber);

  void (*body_)(void*);
  void* argument_;
  char* stack_;
  void* own_top_;
  void* caller_top_ = nullptr;
  const void* caller_stack_ = nullptr;  // For AddressSanitizer.
  size_t caller_stack_bytes_ = 0;
};

}  // namespace coppice::stand_in
