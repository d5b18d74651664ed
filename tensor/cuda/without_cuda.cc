#include "base/error.h"
#include "tensor/cuda/cuda_device.h"

namespace coppice {

CudaSurvey survey_cuda() {
  return {.why_no_cards =
              "This program was built without --config=cuda. Build it again with that flag, or use "
              "--devices cpu."};
}

DeviceFactory cuda_device(const CudaOptions& options) {
  return [ordinal = options.ordinal](const Ledger&) -> std::unique_ptr<Device> {
    refuse_input("cannot open GPU ", ordinal, ". ", survey_cuda().why_no_cards);
  };
}

}  // namespace coppice
