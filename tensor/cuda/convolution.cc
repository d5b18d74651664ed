#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <map>
#include <set>

#include "base/text.h"
#include "tensor/backend/convolution.h"
#include "tensor/backend/elementwise.h"
#include "tensor/cuda/cudnn_convolution.h"
#include "tensor/cuda/device_context.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/status.h"
#include "tensor/cuda/stream_context.h"

namespace coppice::cuda {
namespace {

// A plan must outlast a capture's warm-up. A cut ResNet-50 may need 158 for each batch size.
constexpr size_t kMostPlans = 4096;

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

// Uses the first of cuDNN's algorithms that runs, or if none does, our own kernel.
class Convolution final : public kernel::ConvolutionKernels {
 public:
  Convolution(StreamContext& context, OpenLibrary when)
      : context_(context),
        device_(context.device()),
        elementwise_(make_elementwise(context)),
        direct_(make_direct_convolution(context)) {
    if (when == OpenLibrary::kNow) open();
  }
  ~Convolution() override {
    if (handle_ && !device_.waiter().drain()) handle_.abandon();
  }

  void run(const kernel::ConvForward& call) override {
    const Operands operands{call.input, call.weight, call.output};
    if (!convolve(ConvPass::kForward, call.geometry, operands)) direct_->run(call);
  }
  void run(const kernel::ConvBackwardInput& call) override {
    const Operands operands{call.grad_input, call.weight, call.grad_output};
    if (!convolve(ConvPass::kBackwardInput, call.geometry, operands)) direct_->run(call);
  }
  void run(const kernel::ConvBackwardWeight& call) override {
    const Operands operands{call.input, call.grad_weight, call.grad_output};
    if (!convolve(ConvPass::kBackwardWeight, call.geometry, operands)) direct_->run(call);
  }

 private:
  struct Plan {
    CudnnConvolution convolution;
    std::vector<ConvAlgorithm> algorithms;  // Those that have not been refused, best first.
    bool has_run = false;
    int64_t last_use = 0;
  };
  enum class Notice { kSearch, kNamed, kRefusal, kDirect };

  // False if it is left to the direct kernel.
  bool convolve(ConvPass pass, const kernel::ConvGeometry& geometry, const Operands& operands) {
    const auto& [input, weight, output] = operands;
    device_.require_support("conv2d", input.dtype);
    // cuDNN has no channels-last weight gradient in fp64, which serves only to check gradients.
    if (input.dtype == DType::kFloat64 || settings_.is_direct) return false;
    if (input.count() == 0) {  // cuDNN refuses empty tensors.
      elementwise_->run(kernel::Fill{.value = 0, .output = operands[written_operand(pass)]});
      return true;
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
    while (!plan.algorithms.empty() && !run_first(plan, problem, operands)) {
      const std::string refusal =
          fmt::format("cuDNN refused {} ({})", plan.algorithms.front(), plan.convolution.refusal());
      // Another algorithm would change the bits in the middle of a run.
      if (plan.has_run) fail_fmt("{}: {}, which it ran before.", problem, refusal);
      warn(Notice::kRefusal, problem, refusal + ", so the next is tried.");
      plan.algorithms.erase(plan.algorithms.begin());
    }
    if (!std::exchange(plan.has_run, true)) announce(plan, problem);
    return !plan.algorithms.empty();
  }

  bool run_first(Plan& plan, const ConvProblem& problem, const Operands& operands) {
    const ConvAlgorithm& algorithm = plan.algorithms.front();
    const ConvMemory memory = stage(problem, operands, algorithm.workspace_bytes);
    if (!plan.convolution.run(algorithm, memory)) return false;
    context_.count_launch();
    const int place = written_operand(problem.pass);
    const View& result = operands[place];
    void* written = std::array{memory.input, memory.weight, memory.output}[place];
    if (written != result.data) {
      copy(flat(written, problem.dtype, result.count()),
           flat(result.data, result.dtype, result.count()));
    }
    return true;
  }

  void announce(const Plan& plan, const ConvProblem& problem) {
    if (!plan.algorithms.empty()) {
      if (settings_.logs_plans) say(problem, to_string(plan.algorithms.front()));
      return;
    }
    const std::string& refusal = plan.convolution.refusal();
    warn(Notice::kDirect, problem,
         fmt::format("cuDNN has no deterministic algorithm that runs in {} of workspace{}, so our "
                     "direct kernel does it, slowly. Try a smaller batch, another precision, or "
                     "a larger COPPICE_CONV_WORKSPACE_MB.",
                     readable_bytes(static_cast<int64_t>(workspace_limit(problem))),
                     refusal.empty() ? "" : " (" + refusal + ')'));
  }

  // Only the first of each kind, since a model has many layers.
  void warn(Notice notice, const ConvProblem& problem, const std::string& text) {
    if (settings_.logs_plans) return say(problem, text);
    if (!given_notices_.insert(notice).second) return;
    say(problem, text + " Set COPPICE_CONV_LOG=1 to see every convolution's plan.");
  }

  static void say(const ConvProblem& problem, const std::string& text) {
    const std::string line = fmt::format("coppice: {}, stride {}x{}: {}\n", problem,
                                         problem.stride[0], problem.stride[1], text);
    std::fputs(line.c_str(), stderr);
  }

  size_t workspace_limit(const ConvProblem& problem) const {
    return settings_.workspace_limit.value_or(workspace_limit_for(problem));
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
    CudnnConvolution convolution(handle_.get(), problem, device_.options().allow_tf32, settings_,
                                 device_.ledger());
    std::vector<ConvAlgorithm> ranked = convolution.suggest(workspace_limit(problem));
    if (device_.options().time_algorithms && !ranked.empty()) {
      device_.forbid_in_capture("times convolutions, as its first eager run would have done");
      const size_t bytes =
          std::ranges::max(ranked, {}, &ConvAlgorithm::workspace_bytes).workspace_bytes;
      const ConvMemory memory = stage(problem, operands, bytes);
      device_.waiter().wait_for_all();  // cuDNN's own wait has no bound.
      if (auto timed = convolution.time(memory); !timed.empty()) ranked = std::move(timed);
    }
    if (!convolution.search_failure().empty() && !ranked.empty()) {
      warn(Notice::kSearch, problem,
           fmt::format(
               "cuDNN could not rank its algorithms ({}), so {} is tried, which may be slow.",
               convolution.search_failure(), ranked.front()));
    }
    const std::optional<int> named = settings_.algorithms[static_cast<int>(problem.pass)];
    if (named && (ranked.empty() || ranked.front().number != *named)) {
      warn(Notice::kNamed, problem,
           fmt::format("algorithm {} of COPPICE_CONV_ALGORITHMS is not used: it is unsupported, or "
                       "needs more workspace, or lost in timing.",
                       *named));
    }
    return {std::move(convolution), std::move(ranked)};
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
  std::unique_ptr<kernel::ConvolutionKernels> direct_;
  ConvSettings settings_ = ConvSettings::from_environment();
  std::set<Notice> given_notices_;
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
