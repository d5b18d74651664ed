#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

// What a test can set and observe on the CUDA stand-in. Every function is thread-safe.
namespace coppice::stand_in {

// Queued work never runs before something waits. These say what runs then. All are orders that a
// real device may choose, so correct code gives the same bits under each.
enum class Schedule {
  kLazy,      // Only what the wait depends on, newest first: a missing producer shows.
  kRunAhead,  // Everything, unrelated work first: an overwrite that comes too early shows.
  kSeeded,    // A mixture, drawn from Machine::seed.
};

// What goes wrong in cuDNN's convolutions. A real one may do any but the last, and break no
// promise.
enum class CudnnFault {
  kNone,
  kRefusesFirst,  // It suggests first an algorithm that it then refuses to run.
  kRefusesAll,    // It runs none.
  kNoHeuristics,  // Asking for suggestions fails.
  kImprecise,     // It rounds fp32 operands to TF32 whatever the math, about as Winograd errs.
  kWrong,         // It flips the filter.
};

// Which communicators never finish their first launch.
enum class NcclHang { kNone, kNonBlocking, kAll };

struct Machine {
  int device_count = 2;
  int compute_capability = 80;
  size_t memory_bytes = size_t{4} << 30;  // For each device.
  int driver_version = 13000;             // 0 is no driver; 12080 is too old for CUDA 13.
  std::optional<std::string> visible_devices;
  Schedule schedule = Schedule::kLazy;
  uint64_t seed = 0;
  // Each communicator fails asynchronously, as on a network fault, once it has run this many
  // operations (a group counts as one).
  std::optional<int64_t> nccl_fails_after;
  NcclHang nccl_hang = NcclHang::kNone;
  CudnnFault cudnn_fault = CudnnFault::kNone;
  // Kernels, products and convolutions are checked and counted, but not run, and memory starts as
  // zeros. So a step of any size takes little time or memory, and its results mean nothing.
  bool skips_arithmetic = false;
};

// The machine that a process starts with. README.md lists the variables.
Machine MachineFromEnvironment();

// Replaces the machine, and makes device 0 current on this thread. While objects are live, only
// the schedule, the memory size and the injected faults may change.
void Configure(const Machine& machine);

// Configures a machine for a scope, then returns to the one before.
class ScopedMachine {
 public:
  explicit ScopedMachine(const Machine& machine);
  ScopedMachine(const ScopedMachine&) = delete;
  ScopedMachine& operator=(const ScopedMachine&) = delete;
  ~ScopedMachine();

 private:
  Machine previous_;
};

// Totals since the process began.
struct Counters {
  int64_t host_synchronizations = 0;  // Also cudaFree, cudaFreeHost and copies to pageable memory.
  int64_t polled_waits = 0;           // Queries that were repeated until they ran work.
  int64_t device_allocations = 0;
  int64_t pinned_allocations = 0;
  int64_t kernel_launches = 0;  // Calls, captured ones included; a replay adds none.
  int64_t graph_launches = 0;
  int64_t host_functions = 0;  // Each holds up its stream on a real device.
  int64_t gemms = 0;
  int64_t convolutions = 0;
  int64_t nccl_operations = 0;
  int64_t violations = 0;
};
Counters ReadCounters();

// Counts by kind ("stream", "event", "device memory", ...). Empty when all has been released.
std::map<std::string, int> LiveObjects();

// Returns and forgives the violations so far, and clears a failed kernel's sticky error.
// Any that are left at exit, like any live object, make the exit status kUncleanExitStatus.
std::vector<std::string> TakeViolations();
inline constexpr int kUncleanExitStatus = 70;

// Gives every live communicator an asynchronous error. Its operations stay pending until abort.
void InjectNcclError();

}  // namespace coppice::stand_in
