#include "apps/version_text.h"

#include "apps/api/version.h"
#include "apps/commit.h"
#include "apps/train/devices.h"
#include "base/text.h"
#include "dist/transport/mpi_transport.h"
#include "dist/transport/nccl_transport.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

// `libraries` is empty for a part that this build lacks.
std::string optional_part(const char* name, const std::string& libraries) {
  return libraries.empty() ? "" : fmt::format(", {} ({})", name, libraries);
}

std::string cuda_libraries() {
  const CudaSurvey& survey = survey_gpus();
  if (survey.runtime_version.empty()) return "";
  return fmt::format("CUDA {}, cuDNN {}", survey.runtime_version, survey.cudnn_version);
}

}  // namespace

std::string version_text() {
  return fmt::format(
      "Coppice {}\ncommit      {}\nback ends   cpu (oneDNN {}){}\ntransports  shm, tcp{}{}\n",
      kVersion, kCommit, onednn_version(), optional_part("cuda", cuda_libraries()),
      optional_part("mpi", dist::mpi_version()), optional_part("nccl", dist::nccl_version()));
}

}  // namespace coppice::app
