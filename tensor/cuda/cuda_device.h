#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensor/runtime.h"

// Every build has these functions. Without --config=cuda they say that there is no CUDA back end.
namespace coppice {

struct CudaOptions {
  int ordinal = 0;  // Counts the visible devices.
  // Lets fp32 matmul and convolution round their inputs to 10 bits of mantissa, on sm_80 and later.
  bool allow_tf32 = false;
  // Picks convolution algorithms by timing them, so the bits may differ from run to run.
  bool time_algorithms = false;
  // A host wait that lasts longer is an Error.
  std::chrono::milliseconds wait_limit = std::chrono::minutes(30);
};

// Opening it throws an InputError that says why, if there is no such GPU. The device's events and
// recordings belong to the runtime's thread, and may outlive the device.
//
// One kernel is less precise than on the CPU: with bf16 inputs, a convolution's weight gradient is
// summed in fp32 but rounded to bf16 once, as under PyTorch's autocast.
DeviceFactory cuda_device(const CudaOptions& options = {});

// What has been put on a GPU's streams since it was opened, apart from NCCL's work.
struct LaunchCounts {
  // Our kernels, calls of cuDNN and cuBLAS, copies and fills. A replay counts all that it holds.
  int64_t launches = 0;
  // Of the operands that our own kernels read and write, once for each pass over them.
  int64_t kernel_bytes = 0;
};

// Nothing, for a device that is not a GPU.
std::optional<LaunchCounts> launch_counts_of(Device& device);

struct CudaCard {
  // Whether matmul and convolution take bf16.
  bool supports_bf16() const { return compute_capability >= 80; }

  std::string name;
  int compute_capability = 0;  // 90 for sm_90.
  int64_t memory_bytes = 0;
  std::string pci_bus_id;  // Tells whether two processes have the same card.
};

// Versions read "13.0" or "9.19.0", and are empty for what is not there.
struct CudaSurvey {
  std::string driver_version;  // The newest CUDA that the driver supports.
  std::string runtime_version;
  std::string cublas_version;
  std::string cudnn_version;
  std::vector<CudaCard> cards;  // The visible ones, by ordinal.
  std::string why_no_cards;     // A sentence, when there are none.
};

// Takes no memory on any GPU, and reports trouble in its result instead of throwing.
CudaSurvey survey_cuda();

}  // namespace coppice
