#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/ledger.h"
#include "tensor/backend/view.h"

namespace coppice::cuda {

// Where kernels report an index that is out of range. It lies in mapped host memory, so looking at
// it after a wait costs no transfer. The thread that raises it writes the rest.
struct IndexFault {
  int raised;
  int op;  // From StreamContext::op_number().
  int64_t index;
  int64_t size;
};

class DeviceContext;

// What the kernels of one stream work with.
class StreamContext {
 public:
  StreamContext(DeviceContext& device, cudaStream_t stream) : device_(device), stream_(stream) {}
  StreamContext(const StreamContext&) = delete;
  StreamContext& operator=(const StreamContext&) = delete;
  ~StreamContext();

  DeviceContext& device() const { return device_; }
  cudaStream_t stream() const { return stream_; }
  IndexFault* index_fault() const;
  // What stands for the string literal `op` in an IndexFault.
  int op_number(const char* op) const;

  // For LaunchCounts. What a view repeats by broadcasting counts once.
  void count_launch() const;
  template <class... Views>
  void count_bytes(const Views&... views) const {
    (count_bytes_of(views), ...);
  }

  // Sets adjacent bytes to 0.
  void zero(const char* op, void* memory, int64_t bytes) const;

  // Scratch memory, aligned to 256 bytes, for the work that is queued before the next call. It
  // doubles as needed while a run warms up. A block that a graph has used stays until the device
  // closes, so all the blocks together take less than twice the largest.
  template <class T>
  T* workspace(int64_t count) {
    return static_cast<T*>(reserve(count * static_cast<int64_t>(sizeof(T))));
  }

  // kCounters words of device memory that are 0 when a kernel starts. It must leave them so.
  static constexpr int64_t kCounters = 1024;
  unsigned* counters();

 private:
  struct Block {
    void* memory;
    int64_t bytes;
    Ledger::Entry entry;
    bool is_in_a_graph = false;
  };

  void count_bytes_of(const View& view) const;
  Block allocate(int64_t bytes);
  void* reserve(int64_t bytes);
  void free_largest() noexcept;

  DeviceContext& device_;
  cudaStream_t stream_;
  std::vector<Block> blocks_;  // The last is the largest.
  Block counters_{};
  bool are_counters_zero_ = false;
};

}  // namespace coppice::cuda
