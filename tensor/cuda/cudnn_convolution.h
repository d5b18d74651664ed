#pragma once

#include <cudnn.h>

#include <array>
#include <compare>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tensor/cuda/conv_settings.h"
#include "tensor/cuda/interop.h"
#include "tensor/types/dtype.h"

// Every convolution call into cuDNN is behind this header. It uses the legacy API, which cuDNN 9
// deprecates but still ships: its calls are typed, so the compiler checks them against the vendor's
// headers, and each has one documented meaning that a test without a GPU can hold us to. The graph
// API sets attributes through void pointers, and only a GPU can say which graphs it accepts. What
// we give up is its fusions and its finer choice of engines.
namespace coppice::cuda {

// Throws an Error that starts with `what`, unless the call succeeded.
void check_cudnn(cudnnStatus_t status, const std::string& what);

enum class ConvPass { kForward, kBackwardInput, kBackwardWeight };

// All that the choice of an algorithm depends on. Shapes are [N, C, H, W] and [out, in, kH, kW].
struct ConvProblem {
  auto operator<=>(const ConvProblem&) const = default;

  ConvPass pass;
  DType dtype;  // bf16 or fp32.
  std::array<int, 4> input;
  std::array<int, 4> weight;
  std::array<int, 4> output;
  std::array<int, 2> stride;
  std::array<int, 2> padding;
  std::array<int, 2> dilation;
  int groups;
};

// "conv2d: the forward pass of fp32 [...] with weights [...]", to start a message.
std::string to_string(const ConvProblem& problem);

// The workspace that an algorithm may take by default. It follows from the shapes alone: a limit
// that followed the free memory would change the algorithm, and the bits.
size_t workspace_limit_for(const ConvProblem& problem);

// In a backward pass, `output` and the one that is written are gradients.
struct ConvMemory {
  void* input;
  void* weight;
  void* output;
  void* workspace;
  size_t workspace_bytes;
};

struct ConvAlgorithm {
  bool operator==(const ConvAlgorithm&) const = default;

  int number;  // Of the pass's own enum.
  cudnnMathType_t math;
  size_t workspace_bytes = 0;
};

// "algorithm 1, tensor-op math, 2.0 MiB of workspace"
std::string to_string(const ConvAlgorithm& algorithm);

// One problem, described to cuDNN. It uses `handle` and does not own it.
class CudnnConvolution {
 public:
  CudnnConvolution(cudnnHandle_t handle, const ConvProblem& problem, bool allow_tf32,
                   const ConvSettings& settings, const Ledger& ledger);

  // Both give the deterministic algorithms that take this problem with the precision asked for and
  // at most `workspace_limit` bytes, best first, after any that the settings name. Timing waits for
  // the device, and overwrites the result's memory.
  std::vector<ConvAlgorithm> suggest(size_t workspace_limit);
  std::vector<ConvAlgorithm> time(const ConvMemory& memory);

  // False if cuDNN turns the algorithm down after all.
  [[nodiscard]] bool run(const ConvAlgorithm& algorithm, const ConvMemory& memory);
  // cuDNN's words for the last call that it turned down.
  const std::string& refusal() const { return refusal_; }
  // Its words if it failed to suggest or time algorithms, or else "".
  const std::string& search_failure() const { return search_failure_; }

 private:
  using TensorDescriptor = Handle<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

  TensorDescriptor describe_images(const std::array<int, 4>& shape, const Ledger& ledger) const;
  void check(cudnnStatus_t status) const;
  bool accepts(cudnnStatus_t status);
  void set_math(cudnnMathType_t math);
  template <class Result, class Search>
  std::vector<ConvAlgorithm> search(const Search& call);
  std::optional<size_t> workspace_for(const ConvAlgorithm& algorithm);
  std::vector<ConvAlgorithm> keep_usable(std::vector<ConvAlgorithm> found, size_t limit);

  cudnnHandle_t handle_;
  ConvProblem problem_;
  cudnnMathType_t math_;
  bool takes_ranked_math_;
  std::optional<int> named_algorithm_;
  std::string refusal_;
  std::string search_failure_;
  TensorDescriptor input_;
  TensorDescriptor output_;
  Handle<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> weight_;
  Handle<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> convolution_;
};

}  // namespace coppice::cuda
