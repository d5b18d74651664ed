#include <algorithm>
#include <cstdint>
#include <map>
#include "tensor/backend/elementwise.h"

#include "base/text.h"
#include "tensor/backend/convolution.h"
#include "tensor/cuda/cudnn_convolution.h"
#include "tensor/cuda/device_context.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/status.h"
#include "tensor/cuda/stream_context.h"

namespace coppice::cuda {
namespace {

// Fixed, because a limit that followed the free memory would change the algorithm, and the bits.
constexpr size_t kWorkspaceLimit = size_t{1} << 30;
// ResNet-50 needs 69 for each batch size.
constexpr size_t kMostPlans = 512;

// The input, the weight and the output, or their gradients.
using Operands = std::array<View, 3>;

int written_operand(ConvPass pass) {
  if (pass == ConvPass::kForward) return 2;
  return pass == ConvPass::kBackwardInput ? 0 : 1;
}

std::array<int, 4> int_shape(const View& view) {
  to_int(view.count(), "conv2d");  // cuDNN's limit is on the whole tensor.
  return {static_cast<int>(view.shape[0]), static_cast<int>(view.shape[1]),
          static_cast<int>(view.shape[2]), static_cast<int>(view.shape[3])};
}

std::array<int, 2> int_pair(const std::array<int64_t, 2>& pair) {
  return {to_int(pair[0], "conv2d"), to_int(pair[1], "conv2d")};
}

View flat(void* data, DType dtype, int64_t count) { return {data, dtype, {count}, {1}}; }

class Convolution final : public kernel::ConvolutionKernels {
 public:
  Convolution(StreamContext& context, OpenLibrary when)
      : context_(context),
        device_(context.device()),
        elementwise_(make_elementwise(context)),
        fp64_(make_fp64_convolution(context)) {
    if (when == OpenLibrary::kNow) open();
  }
  ~Convolution() override {
    if (handle_ && !device_.waiter().drain()) handle_.abandon();
  }

  void run(const kernel::ConvForward& call) override {
    if (call.input.dtype == DType::kFloat64) return fp64_->run(call);
    convolve(ConvPass::kForward, call.geometry, {call.input, call.weight, call.output});
  }
  void run(const kernel::ConvBackwardInput& call) override {
    if (call.weight.dtype == DType::kFloat64) return fp64_->run(call);
    convolve(ConvPass::kBackwardInput, call.geometry,
             {call.grad_input, call.weight, call.grad_output});
  }
  void run(const kernel::ConvBackwardWeight& call) override {
    if (call.input.dtype == DType::kFloat64) return fp64_->run(call);
    convolve(ConvPass::kBackwardWeight, call.geometry,
             {call.input, call.grad_weight, call.grad_output});
  }

 private:
  struct Plan {
    CudnnConvolution convolution;
    ConvAlgorithm algorithm;
    int64_t last_use = 0;
  };

  void convolve(ConvPass pass, const kernel::ConvGeometry& geometry, const Operands& operands) {
    const auto& [input, weight, output] = operands;
    const View& result = operands[written_operand(pass)];
    device_.require_support("conv2d", input.dtype);
    if (input.count() == 0) {  // cuDNN refuses empty tensors.
      return elementwise_->run(kernel::Fill{.value = 0, .output = result});
    }
    const ConvProblem problem{.pass = pass,
                              .dtype = input.dtype,
                              .input = int_shape(input),
                              .weight = int_shape(weight),
                              .output = int_shape(output),
                              .stride = int_pair(geometry.stride),
                              .padding = int_pair(geometry.padding),
                              .dilation = int_pair(geometry.dilation),
                              .groups = to_int(geometry.groups, "conv2d")};
    Plan& plan = plan_for(problem, operands);
    const ConvMemory memory = stage(problem, operands, plan.algorithm.workspace_bytes);
    plan.convolution.run(plan.algorithm, memory);
    void* written = std::array{memory.input, memory.weight, memory.output}[written_operand(pass)];
    if (written != result.data) {
      copy(flat(written, problem.dtype, result.count()),
           flat(result.data, result.dtype, result.count()));
    }
  }

  // Gives cuDNN a place in the workspace for each operand that it cannot take where it is:
  // - One that is not on 16 bytes, as the tensor core kernels need. Copying it keeps the algorithm,
  //   and so the bits, independent of addresses.
  // - The fp32 gradient of bf16 weights. cuDNN sums it in fp32 but stores only bf16, so it is
  //   rounded once before it is widened, as under PyTorch's autocast.
  ConvMemory stage(const ConvProblem& problem, const Operands& operands, size_t workspace_bytes) {
    std::array<int64_t, 4> offsets{};
    for (int i = 0; i < 3; ++i) {
      const View& view = operands[i];
      const bool fits =
          view.dtype == problem.dtype && reinterpret_cast<uintptr_t>(view.data) % 16 == 0;
      const int64_t bytes = fits ? 0 : view.count() * size_of(problem.dtype);
      offsets[i + 1] = offsets[i] + (bytes + 255) / 256 * 256;
    }
    auto* space = context_.workspace<std::byte>(offsets[3] + static_cast<int64_t>(workspace_bytes));
    std::array<void*, 3> places{};
    for (int i = 0; i < 3; ++i) {
      const View& view = operands[i];
      places[i] = offsets[i + 1] == offsets[i] ? view.data : space + offsets[i];
      if (places[i] != view.data && i != written_operand(problem.pass)) {
        copy(flat(view.data, view.dtype, view.count()), flat(places[i], view.dtype, view.count()));
      }
    }
    return {places[0], places[1], places[2], space + offsets[3], workspace_bytes};
  }

  void copy(const View& from, const View& to) {
    elementwise_->run(kernel::Copy{.input = from, .output = to});
  }

  Plan& plan_for(const ConvProblem& problem, const Operands& operands) {
    auto found = plans_.find(problem);
    if (found == plans_.end()) {
      if (plans_.size() == kMostPlans) {
        plans_.erase(std::ranges::min_element(
            plans_, {}, [](const auto& cached) { return cached.second.last_use; }));
      }
      found = plans_.emplace(problem, make_plan(problem, operands)).first;
    }
    found->second.last_use = ++uses_;
    return found->second;
  }

  Plan make_plan(const ConvProblem& problem, const Operands& operands) {
    if (!handle_) open();
    CudnnConvolution convolution(handle_.get(), problem, device_.options().allow_tf32,
                                 device_.ledger());
    std::vector<ConvAlgorithm> ranked = convolution.suggest(kWorkspaceLimit);
    if (ranked.empty() && convolution.suggest(SIZE_MAX).empty()) {
      fail_fmt(
          "{} has no deterministic algorithm in cuDNN on {}. Try another precision, or --devices "
          "cpu.",
          to_string(problem), device_.name());
    }
    if (ranked.empty()) {
      fail_fmt(
          "{} has no deterministic algorithm in cuDNN that needs at most {} of workspace. Use a "
          "smaller batch.",
          to_string(problem), readable_bytes(kWorkspaceLimit));
    }
    if (device_.options().time_algorithms) {
      device_.forbid_in_capture("times convolutions, as its first eager run would have done");
      const size_t bytes =
          std::ranges::max(ranked, {}, &ConvAlgorithm::workspace_bytes).workspace_bytes;
      const ConvMemory memory = stage(problem, operands, bytes);
      device_.waiter().wait_for_all();  // cuDNN's own wait has no bound.
      if (auto timed = convolution.time(memory); !timed.empty()) ranked = std::move(timed);
    }
    return {std::move(convolution), ranked.front()};
  }

  void open() {
    device_.forbid_in_capture("opens cuDNN, as its first eager run would have done");
    cudnnHandle_t native = nullptr;
    check_cudnn(cudnnCreate(&native), "cudnnCreate");
    Cudnn handle(native, device_.ledger().enter(Resource::kHandles));
    check_cudnn(cudnnSetStream(native, context_.stream()), "cudnnSetStream");
    handle_ = std::move(handle);
  }

  using Cudnn = Handle<cudnnHandle_t, cudnnDestroy>;

  StreamContext& context_;
  DeviceContext& device_;
  std::unique_ptr<kernel::ElementwiseKernels> elementwise_;
  std::unique_ptr<kernel::ConvolutionKernels> fp64_;
  Cudnn handle_;
  std::map<ConvProblem, Plan> plans_;
  int64_t uses_ = 0;
};

}  // namespace

std::unique_ptr<kernel::ConvolutionKernels> make_convolution(StreamContext& context,
                                                             OpenLibrary when) {
  return std::make_unique<Convolution>(context, when);
}

}  // namespace coppice::cuda
