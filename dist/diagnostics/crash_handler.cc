#include "dist/diagnostics/crash_handler.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <new>
#include <typeinfo>

#include "base/text.h"
#include "dist/diagnostics/stack_capture.h"
#include "dist/diagnostics/stack_text.h"

namespace coppice::dist {
namespace {

constexpr unsigned kSecondsToReport = 10;

struct HandlerState {
  RankState* rank = nullptr;
  const std::function<void()>* report = nullptr;
  std::atomic<pid_t> crashed_thread = 0;
  std::atomic<int> fatal_signal = 0;
  std::atomic_flag is_writing_stack;
};
// NOLINTNEXTLINE(*-non-const-global-variables): a signal handler's state.
HandlerState handling;

// Only the first thread to crash goes on. The process ends while the others wait.
void become_the_crashed_thread() {
  pid_t first = 0;
  if (handling.crashed_thread.compare_exchange_strong(first, gettid()) || first == gettid()) return;
  while (true) pause();
}

// Bounded, because the holder may be the thread that has crashed.
bool lock_stacks() {
  constexpr timespec kNap{.tv_nsec = 1'000'000};
  for (int naps = 0; naps < 2000; ++naps) {
    if (!handling.is_writing_stack.test_and_set()) return true;
    nanosleep(&kNap, nullptr);
  }
  return false;
}

[[noreturn]] void die() {
  const int signal = handling.fatal_signal;
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  _exit(128 + signal);
}

[[noreturn]] void die_unreported(int) {
  FixedText<1200> line;
  line.set("coppice: crashed with ");
  line.append(handling.rank->crash.view());
  line.append(". `coppice status` on the run folder shows the stack.\n");
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.letters, line.view().size());
  die();
}

// The stack itself can always be touched, so a fault this near its end lies just beyond it.
bool is_stack_overflow(uintptr_t address, const ucontext_t& context) {
  constexpr uintptr_t kNear = 256 << 10;
#if defined(__x86_64__)
  const auto end = static_cast<uintptr_t>(context.uc_mcontext.gregs[REG_RSP]);
#else
  const auto end = static_cast<uintptr_t>(context.uc_mcontext.sp);
#endif
  return address - (end - kNear) < 2 * kNear;
}

void describe_signal(const siginfo_t& info, const ucontext_t& context, RankState& state) {
  const auto address = reinterpret_cast<uintptr_t>(info.si_addr);
  const bool is_fault = info.si_code > 0;
  state.crash.set("SIG");
  state.crash.append(sigabbrev_np(info.si_signo));
  state.crash.append(" (");
  if (!is_fault && info.si_pid != getpid()) {
    state.crash.append("sent by another process");
  } else if (is_fault && info.si_signo == SIGSEGV && is_stack_overflow(address, context)) {
    state.crash.append("stack overflow");
  } else if (is_fault && (info.si_signo == SIGSEGV || info.si_signo == SIGBUS)) {
    char digits[16];
    state.crash.append("bad address 0x");
    state.crash.append({digits, std::to_chars(digits, digits + 16, address, 16).ptr});
  } else {
    state.crash.append(sigdescr_np(info.si_signo));
  }
  state.crash.append(")");
}

// The state's file loses its pages if somebody empties the logs, or a copy-on-write disk fills.
// That must not cost the run, so the state goes back to plain memory, with what can still be read.
bool rescue_state(const siginfo_t& info) {
  constexpr size_t kSize = sizeof(RankState);
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(info.si_addr) - reinterpret_cast<uintptr_t>(handling.rank);
  if (info.si_signo != SIGBUS || info.si_code <= 0 || offset >= kSize) return false;
  void* pages = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return false;
  auto* state = new (pages) RankState;
  const iovec to{state, kSize};
  const iovec from{handling.rank, kSize};
  process_vm_readv(getpid(), &to, 1, &from, 1, 0);  // It stops where a plain copy would fault.
  state->launcher.pid = 0;  // The launcher will find no reason on record, so the rank must give it.
  return mremap(pages, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, handling.rank) != MAP_FAILED;
}

void on_fatal_signal(int signal, siginfo_t* info, void* context) {
  if (const int saved_errno = errno; rescue_state(*info)) {
    errno = saved_errno;
    return;
  }
  become_the_crashed_thread();
  if (handling.fatal_signal != 0) die_unreported(signal);  // This handler has crashed.
  handling.fatal_signal = signal;
  RankState& state = *handling.rank;
  if (state.crash.view().empty()) describe_signal(*info, *static_cast<ucontext_t*>(context), state);
  if (state.outcome <= Outcome::kStopped) {
    state.outcome = Outcome::kCrashed;
    state.ended_at = state.alive_at = wall_time();
  }
  std::signal(SIGALRM, die_unreported);
  alarm(kSecondsToReport);
  lock_stacks();
  capture_stack(state, StackReason::kCrashed, -1);
  (*handling.report)();
  die();
}

// Nothing has been unwound yet, so the stack that abort() leads to shows the throw.
[[noreturn]] void on_terminate() {
  become_the_crashed_thread();
  if (const std::type_info* type = abi::__cxa_current_exception_type()) {
    std::string what;
    try {
      throw;
    } catch (const std::exception& error) {
      what = fmt::format(" ({})", error.what());
    } catch (...) {  // NOLINT(bugprone-empty-catch): its type is all that there is to know.
    }
    handling.rank->crash.set(fmt::format("an uncaught {}{}", demangled(type->name()), what));
  }
  std::abort();
}

// No stack is taken, but the reason is what shows that the rank was stopped. Like the stacks, it
// is read without a lock, which a signal handler could not share.
[[gnu::no_sanitize_thread]] void on_stack_request_under_sanitizer(int, siginfo_t* info, void*) {
  if (info->si_code != SI_QUEUE || gettid() != getpid()) return;
  const StackReason reason = reason_for_request(*info);
  if (reason > handling.rank->stacks.reason) handling.rank->stacks.reason = reason;
}

void on_stack_request(int, siginfo_t* info, void*) {
  const int saved_errno = errno;
  if (handling.crashed_thread == 0 && lock_stacks()) {
    answer_stack_request(*handling.rank, *info);
    handling.is_writing_stack.clear();
  }
  errno = saved_errno;
}

}  // namespace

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

CrashHandler::CrashHandler(RankState& state, std::function<void()> report)
    : report_(std::move(report)) {
  handling.rank = &state;
  handling.report = &report_;
  if (kSanitizerHandlesCrashes) {
    handle(stack_signal(), on_stack_request_under_sanitizer, SA_RESTART);
    return;
  }
  handle(stack_signal(), on_stack_request, SA_RESTART);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS}) {
    handle(signal, on_fatal_signal, SA_NODEFER);
  }
  previous_terminate_ = std::set_terminate(on_terminate);
}

CrashHandler::~CrashHandler() {
  if (previous_terminate_ != nullptr) std::set_terminate(previous_terminate_);
  for (const auto& [signal, action] : previous_actions_) sigaction(signal, &action, nullptr);
  std::signal(stack_signal(), SIG_IGN);  // A late request must not be fatal.
}

void CrashHandler::handle(int signal, void (*handler)(int, siginfo_t*, void*), int flags) {
  struct sigaction action{};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | flags;
  sigaction(signal, &action, &previous_actions_.emplace_back(signal, action).second);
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
