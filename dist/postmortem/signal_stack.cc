#include "dist/postmortem/signal_stack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <memory>
#include <new>

namespace coppice::dist {

SignalStack::SignalStack() {
  if (kSanitizerHandlesCrashes) return;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) return;  // Only an overflow would go unexplained.
  memory_ = memory;
  const stack_t stack{.ss_sp = memory_, .ss_size = kBytes};
  sigaltstack(&stack, nullptr);
}

SignalStack::~SignalStack() {
  if (memory_ == nullptr) return;
  const stack_t none{.ss_flags = SS_DISABLE};
  sigaltstack(&none, nullptr);
  munmap(memory_, kBytes);
}

}  // namespace coppice::dist

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// A new thread inherits no signal stack, and only the thread itself can set one. The program's own
// definition of this function comes before the C library's, so the threads of users and of
// libraries pass through it too.
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*body)(void*), void* argument) noexcept {
  struct Start {
    void* (*body)(void*);
    void* argument;
  };
  const auto run = [](void* handed) {
    const std::unique_ptr<Start> start(static_cast<Start*>(handed));
    const coppice::dist::SignalStack stack;
    return start->body(start->argument);
  };
  const auto create =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  auto* start = new (std::nothrow) Start{body, argument};
  const int error = start != nullptr ? create(thread, attributes, run, start) : EAGAIN;
  if (error != 0) delete start;
  return error;
}
#endif
