// oneDNN reads its variables once in a process, so each trial runs in a new one.

#include <unistd.h>

#include <cstdlib>
#include <string>

#include "base/file.h"
#include "tensor/backend/backend.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/support/support.h"

namespace coppice {
namespace {

// A strided convolution and a product, which with SSE2 for our own kernels both go to oneDNN.
std::string result_bytes() {
  Runtime runtime(cpu_device({.instruction_set = InstructionSet::kSse2}));
  const TensorOptions images{.layout = Layout::kChannelsLast};
  const Tensor input = test::random_tensor(runtime, {2, 32, 9, 9}, 1, images);
  const Tensor weight = test::random_tensor(runtime, {32, 32, 3, 3}, 2, images);
  const Tensor output = Tensor::empty(runtime, {2, 32, 4, 4}, images);
  runtime.launch(kernel::ConvForward{
      .geometry = {.stride = {2, 2}}, .input = input, .weight = weight, .output = output});
  const Tensor matrix = output.flat().reshape({1, 32, 32});
  const Tensor product = Tensor::empty(runtime, {1, 32, 32});
  runtime.launch(kernel::Matmul{.a = matrix, .b = matrix, .output = product});
  std::string bytes(product.bytes(), 0);
  product.read_bytes(bytes.data(), product.bytes());
  return bytes;
}

std::string result_with(const char* variable, const char* value) {
  const std::string path = test::fresh_folder() + "/result";
  EXPECT_EXIT(
      {
        setenv(variable, value, 1);
        replace_file(path, result_bytes());
        _exit(0);
      },
      ::testing::ExitedWithCode(0), "");
  return read_file(path, 1 << 20);
}

TEST(Onednn, ItsVariablesChangeNoBit) {
  const std::string plain = result_with("UNRELATED", "1");
  EXPECT_TRUE(result_with("ONEDNN_MAX_CPU_ISA", "SSE41") == plain);
  EXPECT_TRUE(result_with("DNNL_MAX_CPU_ISA", "AVX") == plain);
  EXPECT_TRUE(result_with("ONEDNN_CPU_ISA_HINTS", "PREFER_YMM") == plain);
  EXPECT_TRUE(result_with("ONEDNN_DEFAULT_FPMATH_MODE", "BF16") == plain);
}

}  // namespace
}  // namespace coppice
