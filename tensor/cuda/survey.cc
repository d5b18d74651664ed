#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <cstdlib>

#include "base/error.h"
#include "base/text.h"
#include "tensor/cuda/cuda_device.h"
#include "tensor/cuda/status.h"

namespace coppice {
namespace {

using cuda::check;

std::string cuda_version(int number) {
  return number == 0 ? "" : fmt::format("{}.{}", number / 1000, number % 1000 / 10);
}

std::string cublas_version() {
  std::vector<std::string> parts;
  for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    int value = 0;
    if (cublasGetProperty(part, &value) != CUBLAS_STATUS_SUCCESS) return "";
    parts.push_back(fmt::to_string(value));
  }
  return join(parts, ".");
}

std::string cudnn_version() {
  const size_t number = cudnnGetVersion();
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

// `status` is cudaGetDeviceCount's, which is the same for an old driver as for none.
std::string explain_absence(cudaError_t status, const CudaSurvey& survey) {
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible == nullptr) return "The NVIDIA driver finds no GPU. Use --devices cpu.";
    return fmt::format(
        "The NVIDIA driver finds no GPU, and CUDA_VISIBLE_DEVICES is '{}'. Change or unset that, "
        "or use --devices cpu.",
        visible);
  }
  if (survey.driver_version.empty() || status == cudaErrorStubLibrary) {
    return "No NVIDIA driver is installed. Install one (in a container, pass the GPUs in), or use "
           "--devices cpu.";
  }
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format(
        "The NVIDIA driver is too old: it supports CUDA {}, and this program needs {}. Update the "
        "driver, or use --devices cpu.",
        survey.driver_version, survey.runtime_version);
  }
  return fmt::format("CUDA cannot start: {} ({}). See what nvidia-smi says, or use --devices cpu.",
                     cudaGetErrorString(status), cudaGetErrorName(status));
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
    survey.why_no_cards = fmt::format("{}. See what nvidia-smi says.", error.what());
  }
  return survey;
}

}  // namespace coppice
