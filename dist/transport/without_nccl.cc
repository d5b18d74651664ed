#include "base/text.h"
#include "dist/transport/nccl_transport.h"

// These are weak so that a test can link the real ones beside the rest of a build without CUDA.

namespace coppice::dist {

[[gnu::weak]] std::unique_ptr<GpuTransport> make_nccl_transport(Runtime& runtime, ControlChannel&) {
  fail_fmt(
      "ProcessGroup: shared memory and TCP cannot reach tensors on {}, and this program was built "
      "without --config=cuda.",
      runtime.device().name());
}

[[gnu::weak]] std::string nccl_version() { return ""; }

}  // namespace coppice::dist
