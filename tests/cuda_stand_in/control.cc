#include "tests/cuda_stand_in/control.h"

#include <cstdlib>
#include <utility>
#include <vector>

#include "tests/cuda_stand_in/process.h"

namespace coppice::stand_in {
namespace {

std::optional<int64_t> NumberIn(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  char* end = nullptr;
  const int64_t number = std::strtoll(text, &end, 10);
  if (end == text || *end != '\0' || number < 0) {
    Die(Text(variable, " cannot be '", text, "': see tests/cuda_stand_in/README.md"));
  }
  return number;
}

// The place of the variable's value among `names`, counted from 1; or 0 if it is not set.
template <typename Choice>
Choice ChoiceIn(const char* variable, const std::vector<std::string>& names) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return Choice{};
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == text) return static_cast<Choice>(i + 1);
  }
  Die(Text(variable, " cannot be '", text, "': see tests/cuda_stand_in/README.md"));
}

}  // namespace

Machine MachineFromEnvironment() {
  Machine machine;
  machine.device_count = NumberIn("CUDA_STAND_IN_DEVICES").value_or(machine.device_count);
  machine.compute_capability =
      NumberIn("CUDA_STAND_IN_CAPABILITY").value_or(machine.compute_capability);
  machine.memory_bytes = NumberIn("CUDA_STAND_IN_MEMORY").value_or(machine.memory_bytes);
  machine.driver_version = NumberIn("CUDA_STAND_IN_DRIVER").value_or(machine.driver_version);
  machine.nccl_fails_after = NumberIn("CUDA_STAND_IN_NCCL_FAILS_AFTER");
  machine.nccl_hang = ChoiceIn<NcclHang>("CUDA_STAND_IN_NCCL_HANGS", {"non-blocking", "all"});
  machine.cudnn_fault =
      ChoiceIn<CudnnFault>("CUDA_STAND_IN_CUDNN",
                           {"refuses-first", "refuses-all", "no-heuristics", "imprecise", "wrong"});
  machine.skips_arithmetic = ChoiceIn<bool>("CUDA_STAND_IN_ARITHMETIC", {"skipped"});
  if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) machine.visible_devices = list;
  if (const char* schedule = std::getenv("CUDA_STAND_IN_SCHEDULE")) {
    if (schedule == std::string("run-ahead")) {
      machine.schedule = Schedule::kRunAhead;
    } else if (schedule != std::string("lazy")) {
      machine.schedule = Schedule::kSeeded;
      machine.seed = *NumberIn("CUDA_STAND_IN_SCHEDULE");
    }
  }
  return machine;
}

void Configure(const Machine& machine) {
  const std::lock_guard lock(TheProcess().mutex);
  TheProcess().Adopt(machine);
  ThisThread().device = 0;
}

ScopedMachine::ScopedMachine(const Machine& machine) {
  {
    const std::lock_guard lock(TheProcess().mutex);
    previous_ = TheProcess().machine;
  }
  Configure(machine);
}

ScopedMachine::~ScopedMachine() { Configure(previous_); }

Counters ReadCounters() {
  const std::lock_guard lock(TheProcess().mutex);
  return TheProcess().counters;
}

std::map<std::string, int> LiveObjects() {
  const std::lock_guard lock(TheProcess().mutex);
  std::map<std::string, int> counts;
  for (const auto& [handle, object] : TheProcess().objects) ++counts[object->kind];
  for (const auto& [address, block] : TheProcess().memory.blocks()) {
    ++counts[block.pinned ? "pinned memory" : "device memory"];
  }
  return counts;
}

std::vector<std::string> TakeViolations() {
  const std::lock_guard lock(TheProcess().mutex);
  TheProcess().sticky_error = cudaSuccess;
  return std::exchange(TheProcess().violations, {});
}

}  // namespace coppice::stand_in
