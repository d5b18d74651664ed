#pragma once

#include <cstddef>

namespace coppice::dist {

// Sanitizers catch crashes themselves, and need the threads' start for that.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitizerHandlesCrashes = true;
#else
inline constexpr bool kSanitizerHandlesCrashes = false;
#endif

// A second stack for the calling thread, on which a signal handler can run when the first has
// overflowed. Every thread but the main one is given one as it starts, whoever starts it.
class SignalStack {
 public:
  SignalStack();
  SignalStack(const SignalStack&) = delete;
  SignalStack& operator=(const SignalStack&) = delete;
  ~SignalStack();

 private:
  static constexpr size_t kBytes = size_t{1} << 20;  // Addresses only, until a handler runs.

  void* memory_ = nullptr;
};

}  // namespace coppice::dist
