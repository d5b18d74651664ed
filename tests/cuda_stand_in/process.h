#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "tests/cuda_stand_in/control.h"
#include "tests/cuda_stand_in/grid.h"
#include "tests/cuda_stand_in/memory.h"
#include "tests/cuda_stand_in/refusal.h"
#include "tests/cuda_stand_in/scheduler.h"

namespace coppice::stand_in {

struct Capture;

// What a handle stands for. Each subclass names itself in a constant kKind.
struct Object {
  virtual ~Object() = default;

  const char* kind = "";
  int device = 0;
  std::set<cudaStream_t> streams_in_use;  // These must outlive this object.
};

// The vendor's API has no context argument, so its state is process-wide. All of it is here, and
// every entry point holds `mutex`, also while it runs queued work.
struct Process {
  Process();
  void Adopt(const Machine& description);

  std::mutex mutex;
  Machine machine;
  std::vector<int> visible;  // The physical number of each device ordinal.
  Counters counters;
  std::vector<std::string> violations;
  cudaError_t sticky_error = cudaSuccess;
  std::map<const void*, std::shared_ptr<Object>> objects;
  uintptr_t handles_issued = 0;
  uint64_t noise = 0;  // Advances with each run of a non-deterministic algorithm.
  std::vector<std::shared_ptr<Capture>> captures;
  Memory memory;
  Scheduler scheduler;
  GridRunner grid_runner;
};
Process& TheProcess();

struct ThreadState {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  const char* call = "";
  std::string last_message;
};
ThreadState& ThisThread();

void RecordViolation(const std::string& what);

// Runs an entry point's body under the lock. Returns 0 or the status of its Refusal; a runtime
// status becomes `translation` unless that is 0.
int Enter(const char* call, int translation, const std::function<void()>& body);

// Enter() for a runtime call that needs a driver and a device.
cudaError_t RuntimeCall(const char* call, const std::function<void()>& body);

void RequireDevice();
void RequireCurrentDevice(const Object& object);

// Calls `done` until it is true, letting other threads in between. Refuses to wait for ever.
void BlockUntil(const std::function<bool()>& done);

// Handles are numbers that are never reused, so a stale one cannot be taken for a live one.
void* Register(std::shared_ptr<Object> object, const char* kind);
std::shared_ptr<Object> Lookup(const void* handle, const char* kind);

template <typename Kind, typename Handle>
Kind& Create(Handle* handle) {
  Handle& result = Required(handle);
  auto object = std::make_shared<Kind>();
  result = static_cast<Handle>(Register(object, Kind::kKind));
  return *object;
}

template <typename Kind>
Kind& Find(const void* handle) {
  return static_cast<Kind&>(*Lookup(handle, Kind::kKind));
}

template <typename Kind>
void Destroy(const void* handle) {
  Find<Kind>(handle);
  TheProcess().objects.erase(handle);
}

}  // namespace coppice::stand_in
