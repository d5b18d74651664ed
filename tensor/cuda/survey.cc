#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <cstdlib>

#include "base/error.h"
#include "tensor/cuda/cuda_device.h"
#include "tensor/cuda/status.h"

namespace coppice {
namespace {

using cuda::check;

std::string cuda_version(int number) {
  return number == 0 ? "" : concat_text(number / 1000, '.', number % 1000 / 10);
}

std::string cublas_version() {
  std::vector<std::string> parts;
  for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    int value = 0;
    if (cublasGetProperty(part, &value) != CUBLAS_STATUS_SUCCESS) return "";
    parts.push_back(concat_text(value));
  }
  return join(parts, ".");
}

std::string cudnn_version() {
  const size_t number = cudnnGetVersion();
  return concat_text(number / 10000, '.', number / 100 % 100, '.', number % 100);
}

// `status` is cudaGetDeviceCount's, which is the same for an old driver as for none.
std::string explain_absence(cudaError_t status, const CudaSurvey& survey) {
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible == nullptr) return "The NVIDIA driver finds no GPU. Use --devices cpu.";
    return concat_text("The NVIDIA driver finds no GPU, and CUDA_VISIBLE_DEVICES is '", visible,
                       "'. Change or unset that, or use --devices cpu.");
  }
  if (survey.driver_version.empty() || status == cudaErrorStubLibrary) {
    return "No NVIDIA driver is installed. Install one (in a container, pass the GPUs in), or use "
           "--devices cpu.";
  }
  if (status == cudaErrorInsufficientDriver) {
    return concat_text("The NVIDIA driver is too old: it supports CUDA ", survey.driver_version,
                       ", and this program needs ", survey.runtime_version,
                       ". Update the driver, or use --devices cpu.");
  }
  return concat_text("CUDA cannot start: ", cudaGetErrorString(status), " (",
                     cudaGetErrorName(status),
                     "). See what nvidia-smi says, or use --devices cpu.");
}

CudaCard describe_card(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  char bus_id[32] = {};
  check(cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, ordinal), "cudaDeviceGetPCIBusId");
  return {.name = properties.name,
          .compute_capability = properties.major * 10 + properties.minor,
          .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
          .pci_bus_id = bus_id};
}

}  // namespace

CudaSurvey survey_cuda() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess) driver = 0;
  int runtime = 0;
  if (cudaRuntimeGetVersion(&runtime) != cudaSuccess) runtime = CUDART_VERSION;
  CudaSurvey survey{.driver_version = cuda_version(driver),
                    .runtime_version = cuda_version(runtime),
                    .cublas_version = cublas_version(),
                    .cudnn_version = cudnn_version()};
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) {
    cuda::forget_last_error();
    survey.why_no_cards = explain_absence(status, survey);
    return survey;
  }
  try {
    for (int ordinal = 0; ordinal < count; ++ordinal)
      survey.cards.push_back(describe_card(ordinal));
  } catch (const Error& error) {
    survey.cards.clear();
    survey.why_no_cards = concat_text(error.what(), ". See what nvidia-smi says.");
  }
  return survey;
}

}  // namespace coppice
