#include "tests/cuda_stand_in/kernel.h"

#include <sys/mman.h>

#include <cstring>

#include "tests/cuda_stand_in/stream.h"

namespace coppice::stand_in {
namespace {

constexpr int kOldestCapability = 75;  // CUDA 13 compiles for nothing older.

void RequireShape(const char* what, dim3 shape, const std::array<unsigned, 3>& largest,
                  uint64_t most) {
  const uint64_t count = uint64_t{shape.x} * shape.y * shape.z;
  if (count == 0 || count > most || shape.x > largest[0] || shape.y > largest[1] ||
      shape.z > largest[2]) {
    Refuse(cudaErrorInvalidConfiguration, "bad ", what, " shape (", shape.x, ", ", shape.y, ", ",
           shape.z, ")");
  }
}

// A struct's members have no types here. A word counts as a host pointer if it lies where Linux
// puts heaps and stacks, on a page that is in memory.
bool LooksLikeHostPointer(uintptr_t word) {
  if (word < 0x550000000000 || word >= 0x800000000000) return false;
  unsigned char resident = 0;
  return mincore(reinterpret_cast<void*>(word / 4096 * 4096), 1, &resident) == 0 &&
         (resident & 1) != 0;
}

std::vector<const void*> CheckPointers(std::span<const ArgumentBytes> arguments, int device,
                                       const char* site) {
  const Memory& memory = TheProcess().memory;
  std::vector<const void*> blocks;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ArgumentBytes& argument = arguments[i];
    if (!argument.may_hold_pointers) continue;
    for (size_t offset = 0; offset + sizeof(void*) <= argument.size; offset += sizeof(void*)) {
      uintptr_t word = 0;
      std::memcpy(&word, static_cast<const char*>(argument.data) + offset, sizeof(word));
      const auto* address = reinterpret_cast<const void*>(word);
      if (word == 0) continue;
      if (!argument.is_pointer && !memory.InArena(address) && !LooksLikeHostPointer(word)) continue;
      try {
        blocks.push_back(RequireReachable("a pointer", address, 0, device));
      } catch (Refusal& refusal) {
        refusal.why += Text(", at byte ", offset, " of argument ", i, " at ", site);
        throw;
      }
    }
  }
  return blocks;
}

}  // namespace

cudaError_t LaunchKernel(const cudaLaunchConfig_t* config, const BoundKernel& kernel,
                         std::span<const ArgumentBytes> arguments) {
  return RuntimeCall("cudaLaunchKernelEx", [&] {
    Stream& stream = FindStream(Required(config).stream);
    RequireCurrentDevice(stream);
    if (TheProcess().machine.compute_capability < kOldestCapability) {
      Fail(cudaErrorNoKernelImageForDevice, "the device is too old");
    }
    RequireShape("grid", config->gridDim, kLargestGrid, UINT64_MAX);
    RequireShape("block", config->blockDim, kLargestBlock, kMostThreadsPerBlock);
    if (config->dynamicSmemBytes != 0 || config->numAttrs != 0) {
      Refuse(cudaErrorNotSupported, "dynamic shared memory and attributes are not modelled");
    }
    const auto run = [kernel, grid = config->gridDim, block = config->blockDim] {
      if (TheProcess().machine.skips_arithmetic) return true;
      const std::string fault = TheProcess().grid_runner.Run(kernel, grid, block);
      if (!fault.empty()) {
        RecordViolation(Text("the kernel launched at ", kernel.site, ": ", fault));
        TheProcess().sticky_error = cudaErrorLaunchFailure;
      }
      return true;
    };
    Submit(stream, {run, CheckPointers(arguments, stream.device, kernel.site)});
    ++TheProcess().counters.kernel_launches;
  });
}

void SyncBlock(int line) { TheProcess().grid_runner.WaitForBlock(line); }

void SyncWarp(unsigned mask) { TheProcess().grid_runner.WaitForWarp(mask, false, 0, 0); }

uint64_t Shuffle(unsigned mask, uint64_t value, int source) {
  return TheProcess().grid_runner.WaitForWarp(mask, true, value, source);
}

}  // namespace coppice::stand_in
