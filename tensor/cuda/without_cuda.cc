#include "base/text.h"
#include "tensor/cuda/cuda_device.h"

// These are weak so that a test can link the real ones beside the rest of a build without CUDA.
namespace coppice {

[[gnu::weak]] CudaSurvey survey_cuda() {
  return {.why_no_cards =
              "This program was built without --config=cuda. Build it again with that flag, or use "
              "--devices cpu."};
}

[[gnu::weak]] DeviceFactory cuda_device(const CudaOptions& options) {
  return [ordinal = options.ordinal](const Ledger&) -> std::unique_ptr<Device> {
    refuse_fmt("cannot open GPU {}. {}", ordinal, survey_cuda().why_no_cards);
  };
}

[[gnu::weak]] std::optional<LaunchCounts> launch_counts_of(Device&) { return std::nullopt; }

}  // namespace coppice
