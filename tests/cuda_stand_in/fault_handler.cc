#include "tests/cuda_stand_in/fault_handler.h"

#include <unistd.h>

#include <csignal>
#include <cstring>

#include "tests/cuda_stand_in/process.h"

namespace coppice::stand_in {
namespace {

// NOLINTNEXTLINE(*-non-const-global-variables): a signal handler's state.
struct sigaction previous_segv, previous_ill;

void Say(const char* text) { [[maybe_unused]] auto ignored = write(2, text, std::strlen(text)); }

void OnFault(int signal, siginfo_t* info, void* context) {
  const Process& process = TheProcess();
  if (const char* kernel = process.grid_runner.KernelOnThisThread()) {
    Say(signal == SIGILL ? "CUDA stand-in: misaligned address or trap in the kernel launched at "
                         : "CUDA stand-in: illegal address in the kernel launched at ");
    Say(kernel);
    Say("\n");
  } else if (signal == SIGSEGV && process.memory.InArena(info->si_addr)) {
    Say("CUDA stand-in: host code touched device memory, or freed pinned memory\n");
  }
  const struct sigaction& previous = signal == SIGILL ? previous_ill : previous_segv;
  if ((previous.sa_flags & SA_SIGINFO) != 0) return previous.sa_sigaction(signal, info, context);
  sigaction(signal, &previous, nullptr);
  raise(signal);
}

}  // namespace

void InstallFaultHandler() {
  struct sigaction action = {};
  action.sa_sigaction = OnFault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &previous_segv);
  sigaction(SIGILL, &action, &previous_ill);
}

}  // namespace coppice::stand_in
