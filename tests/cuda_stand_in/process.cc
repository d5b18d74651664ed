#include "tests/cuda_stand_in/process.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

namespace coppice::stand_in {
namespace {

constexpr uintptr_t kFirstHandle = 0xC0DA000000000000;  // No address: following a handle faults.
constexpr std::chrono::seconds kLongestWait{120};
constexpr size_t kMostViolationsKept = 100;

void Print(const std::string& line) { std::fprintf(stderr, "CUDA stand-in: %s\n", line.c_str()); }

// As documented, the list ends at the first entry that names no device.
std::vector<int> VisibleDevices(const Machine& machine) {
  std::vector<int> devices;
  if (!machine.visible_devices) {
    for (int i = 0; i < machine.device_count; ++i) devices.push_back(i);
    return devices;
  }
  for (const char* entry = machine.visible_devices->c_str();;) {
    char* end = nullptr;
    const int64_t device = std::strtol(entry, &end, 10);
    if (end == entry || device < 0 || device >= machine.device_count) return devices;
    if (std::ranges::count(devices, device) > 0) return {};
    devices.push_back(device);
    if (*end != ',') return devices;
    entry = end + 1;
  }
}

// Runs after main() and after the destructors of statics.
[[gnu::destructor]] void CheckAtExit() {
  std::vector<std::string> faults = TakeViolations();
  for (const auto& [kind, count] : LiveObjects()) {
    faults.push_back(Text("leaked: ", kind, " x ", count));
  }
  if (faults.empty()) return;
  for (const std::string& fault : faults) Print("at exit: " + fault);
  std::fflush(nullptr);
  _exit(kUncleanExitStatus);
}

}  // namespace

std::string AddressText(const void* address) {
  char text[24];
  std::snprintf(text, sizeof(text), "%p", address);
  return text;
}

void Die(const std::string& why) {
  Print(why);
  std::abort();
}

Process::Process() { Adopt(MachineFromEnvironment()); }

void Process::Adopt(const Machine& description) {
  machine = description;
  visible = VisibleDevices(machine);
  scheduler.SetSchedule(machine.schedule, machine.seed);
}

Process& TheProcess() {
  // Never destroyed, because the check at exit reads it.
  static Process* const process = new Process;  // NOLINT(*-non-const-global-variables)
  return *process;
}

ThreadState& ThisThread() {
  thread_local ThreadState state;
  return state;
}

void RecordViolation(const std::string& what) {
  Process& process = TheProcess();
  ++process.counters.violations;
  if (process.violations.size() == kMostViolationsKept) return;
  Print(what);
  process.violations.push_back(what);
}

int Enter(const char* call, int translation, const std::function<void()>& body) {
  const std::lock_guard lock(TheProcess().mutex);
  ThisThread().call = call;
  try {
    body();
    return 0;
  } catch (const Refusal& refusal) {
    ThisThread().last_message = Text(call, ": ", refusal.why);
    if (refusal.is_violation) RecordViolation(ThisThread().last_message);
    return refusal.from_runtime && translation != 0 ? translation : refusal.status;
  }
}

cudaError_t RuntimeCall(const char* call, const std::function<void()>& body) {
  const auto status = static_cast<cudaError_t>(Enter(call, 0, [&] {
    RequireDevice();
    body();
  }));
  if (status != cudaSuccess) ThisThread().last_error = status;
  return status;
}

void RequireDevice() {
  // Any driver of the runtime's major version will do. A missing one gives the same error.
  if (TheProcess().machine.driver_version / 1000 < CUDART_VERSION / 1000) {
    Fail(cudaErrorInsufficientDriver, "the driver is missing or too old");
  }
  if (TheProcess().visible.empty()) Fail(cudaErrorNoDevice, "no device is visible");
}

void RequireCurrentDevice(const Object& object) {
  if (object.device == ThisThread().device) return;
  Refuse(cudaErrorInvalidResourceHandle, "the ", object.kind, " belongs to device ", object.device,
         ", but this thread's current device is ", ThisThread().device);
}

void BlockUntil(const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) {
      Refuse(cudaErrorTimeout, "blocked for ", kLongestWait.count(), " s on an absent NCCL peer");
    }
    TheProcess().mutex.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    TheProcess().mutex.lock();
  }
}

void* Register(std::shared_ptr<Object> object, const char* kind) {
  object->kind = kind;
  object->device = ThisThread().device;
  void* handle = reinterpret_cast<void*>(kFirstHandle + 16 * ++TheProcess().handles_issued);
  TheProcess().objects[handle] = std::move(object);
  return handle;
}

std::shared_ptr<Object> Lookup(const void* handle, const char* kind) {
  const auto found = TheProcess().objects.find(handle);
  if (found == TheProcess().objects.end()) {
    const bool issued =
        (reinterpret_cast<uintptr_t>(handle) - kFirstHandle) / 16 <= TheProcess().handles_issued;
    Refuse(cudaErrorInvalidResourceHandle, "the ", kind, " ", handle,
           issued ? " was destroyed" : " was never created");
  }
  if (std::strcmp(found->second->kind, kind) != 0) {
    Refuse(cudaErrorInvalidResourceHandle, "expected a handle of kind ", kind, ", not ",
           found->second->kind);
  }
  return found->second;
}

}  // namespace coppice::stand_in
