#include "autograd/checkpoint.h"
#include "autograd/node.h"
#include "autograd/ops/deferred_norm.h"
#include "autograd/ops/internal.h"
#include "autograd/ops/sync_batch_norm.h"
#include "autograd/saved_tensor.h"
#include "base/text.h"
#include "tensor/backend/backend.h"
#include "tensor/interleaved.h"

namespace coppice {
namespace {

using internal::empty_norm_result;
using internal::packed;
using internal::to_rows;
using kernel::Activation;

enum Input { kX, kWeight, kBias, kResidual };
enum Saved {
  kSavedInput,
  kSavedWeight,
  kSavedBias,
  kSavedMean,
  kSavedVariance,
  kSavedOutput,
  kSavedRows,
  kSavedGates
};

// What the forward pass settles for backward.
struct Settings {
  double epsilon;
  Activation activation;
  int64_t lanes;  // Of the input. Every image that the kernels see has as many.
  double share;   // Each row's part in the statistics: 0 if they did not come from the batch.
  NormSync sync;
};

Activation activation_of(const NormFusion& fusion) {
  if (int{fusion.relu} + int{fusion.relu6} + int{fusion.hardswish} > 1) {
    fail("batch_norm: it can be fused with only one of relu, relu6 and hardswish");
  }
  if (fusion.relu) return Activation::kRelu;
  if (fusion.relu6) return Activation::kRelu6;
  return fusion.hardswish ? Activation::kHardswish : Activation::kNone;
}

void check_per_channel(const char* role, const Tensor& tensor, const Variable& x) {
  if (!tensor.is_defined()) fail_fmt("batch_norm: the {} is missing", role);
  if (tensor.shape() != Shape{x.size(1)}) {
    fail_fmt("batch_norm: input {} does not fit {} {}", x.shape(), role, tensor.shape());
  }
}

void check_running(const char* role, const Tensor& tensor, const Variable& x) {
  check_per_channel(role, tensor, x);
  if (tensor.dtype() != accumulator_of(x.dtype()) || !tensor.is_contiguous()) {
    fail_fmt("batch_norm: a {} input needs a contiguous {} {}, and this one is {} with strides {}",
             x.dtype(), accumulator_of(x.dtype()), role, tensor.dtype(), tensor.strides());
  }
}

void check_operands(const Variable& x, const Variable& weight, const Variable& bias,
                    const Variable& residual) {
  if (x.rank() < 2 || x.rank() > 4 || x.size(1) == 0 || !is_floating(x.dtype())) {
    fail_fmt("batch_norm: the input must be floating [N, C], [N, C, L] or [N, C, H, W], not {} {}",
             x.dtype(), x.shape());
  }
  check_per_channel("weight", weight.value(), x);
  check_per_channel("bias", bias.value(), x);
  if (residual.is_defined() && residual.shape() != x.shape()) {
    fail_fmt("batch_norm: input {} does not fit residual {}", x.shape(), residual.shape());
  }
}

// `operands` are in DeferredNorm's order.
Tensor normalized(std::vector<Tensor> operands, const Settings& settings,
                  const Tensor& gates = {}) {
  using Norm = internal::DeferredNorm<kernel::Normalize>;
  Tensor& input = operands[Norm::kInput];
  Tensor& residual = operands[Norm::kOther];
  input = packed(input, settings.lanes);
  if (residual.is_defined()) residual = packed(residual.to(input.dtype()), settings.lanes);
  return deinterleave(Norm::apply({.statistics = {.epsilon = settings.epsilon},
                                   .activation = settings.activation,
                                   .gates = gates},
                                  std::move(operands)));
}

// What sync_batch_norm() adds: sums over the peers. The count of rows stays on the device.
struct PooledMoments {
  Tensor mean;
  Tensor variance;  // Biased.
  Tensor rows;      // Of rank 0, in the dtype of the other two.
};

// A collective: the moments of all peers' rows, from those of each.
PooledMoments pool_moments(const Tensor& mean, const Tensor& variance, int64_t rows,
                           const NormSync& sync) {
  const int64_t channels = mean.count();
  const Tensor count = Tensor::full(mean.runtime(), {1}, static_cast<double>(rows), {mean.dtype()});
  const Tensor table =
      sync.peers->gather("the forward of " + sync.layer, cat({mean, variance, count}).value());
  const Variable means = table.slice(1, 0, channels);
  const Variable variances = table.slice(1, channels, 2 * channels);
  const Variable counts = table.slice(1, 2 * channels, 2 * channels + 1);

  // The variance within the peers plus that between them. No term is negative, so nothing cancels,
  // as it would in E[x^2] - E[x]^2.
  const Variable total = sum(counts);
  const Variable shares = counts / maximum(total, 1);
  const Variable pooled_mean = sum(shares * means, 0);
  const Variable offsets = means - pooled_mean;
  return {pooled_mean.value(), sum(shares * (variances + offsets * offsets), 0).value(),
          total.value()};
}

// With fewer than two rows, it changes nothing.
void update_running(const RunningStatistics& running, const PooledMoments& batch, double momentum) {
  const Variable rows = batch.rows;
  const Variable is_enough = rows >= 2;
  const Variable rate = cast(is_enough, rows.dtype()) * momentum;
  const Variable unbiased = Variable(batch.variance) * (rows / maximum(rows - 1, 1));
  running.mean.add_in_place((rate * (Variable(batch.mean) - running.mean)).value());
  running.variance.add_in_place((rate * (unbiased - running.variance)).value());
  running.batches.add_in_place(is_enough.value());
}

// A collective. Returns [2, channels]: each of the two sums, over all peers, divided by `rows`.
Tensor pool_gradient_sums(const Tensor& grad_weight, const Tensor& grad_bias, const Tensor& rows,
                          const NormSync& sync) {
  const Variable sums = stack({grad_weight, grad_bias});
  sync.peers->sum("the backward of " + sync.layer, sums.value());
  return (sums / maximum(Variable(rows), 1)).value();
}

// Batch norm's results are half of what a ResNet saves for backward. On a CPU, computing one again
// costs little beside a wide convolution. Under a SavedTensorHook, the hook decides what is kept.
bool is_worth_recomputing(const Tensor& output) {
  constexpr int64_t kLeastChannels = 64;
  constexpr int64_t kLeastElements = 3 << 18;
  const auto& modes = output.runtime().state<AutogradModes>();
  return modes.records && !modes.pack && output.runtime().device().is_host() &&
         output.size(1) >= kLeastChannels && output.count() >= kLeastElements;
}

// Room for a bit for each of ReLU's slopes, which a GPU's backward reads in place of the result.
// Undefined where the kernels take none.
Tensor room_for_gates(const Tensor& input, Activation activation) {
  Runtime& runtime = input.runtime();
  const int64_t channels = input.size(1);
  if (runtime.device().is_host() || !runtime.state<AutogradModes>().records ||
      activation != Activation::kRelu || input.dtype() != DType::kBFloat16 || channels % 8 != 0) {
    return {};
  }
  return Tensor::empty(runtime, {input.count() / channels, channels / 8}, {DType::kUInt8});
}

// The result's gradient. Where two ops used the result, the kernel adds their two as it reads.
struct Incoming {
  Incoming(const Tensor& whole, int64_t lanes) {
    const auto* sum = Deferred::pending<DeferredSum>(whole);
    const Tensor& first = sum != nullptr ? sum->operand(0) : whole;
    is_ours = whole.is_sole_owner() && may_overwrite(first);
    grad = packed(first, lanes);
    if (sum != nullptr) other = packed(sum->operand(1), lanes);
  }

  bool is_ours;  // Whether `grad` may be overwritten.
  Tensor grad;
  Tensor other;
};

// `output` is given where the activation's slope cannot be had from the input or from gates.
void batch_norm_backward(Backward& pass, const Tensor& output, const Settings& settings) {
  const auto& [epsilon, activation, lanes, share, sync] = settings;
  const Incoming incoming(pass.grad(), lanes);
  const Tensor input = packed(pass.saved(kSavedInput), lanes);
  const Tensor result = packed(output, lanes);
  const Tensor& weight = pass.saved(kSavedWeight);
  const Tensor& mean = pass.saved(kSavedMean);
  const Tensor& variance = pass.saved(kSavedVariance);
  const Tensor grad_weight = weight.empty_like(weight.dtype());
  const Tensor grad_bias = weight.empty_like(weight.dtype());
  const Tensor& gates = pass.saved(kSavedGates);
  // A GPU would rather take the slope twice than write a tensor that only the next kernel reads.
  const bool activates_twice = !input.runtime().device().is_host() && !result.is_defined() &&
                               !gates.is_defined() && !incoming.other.is_defined();
  // The gradient before the activation, which is the residual's too.
  const bool is_new =
      (activation != Activation::kNone && !activates_twice) || incoming.other.is_defined();
  const Tensor grad = is_new && !incoming.is_ours ? empty_norm_result(input) : incoming.grad;
  input.runtime().launch(kernel::NormalizeBackwardSums{.statistics = {mean, variance, epsilon},
                                                       .weight = weight,
                                                       .bias = pass.saved(kSavedBias),
                                                       .input = to_rows(input),
                                                       .activation = activation,
                                                       .output = to_rows(result),
                                                       .grad_output = to_rows(incoming.grad),
                                                       .other_grad = to_rows(incoming.other),
                                                       .grad = is_new ? to_rows(grad) : Tensor(),
                                                       .grad_weight = grad_weight,
                                                       .grad_bias = grad_bias,
                                                       .gates = gates});
  pass.set(kWeight, grad_weight);
  pass.set(kBias, grad_bias);
  if (!pass.needs(kX) && !pass.needs(kResidual)) return;

  const Tensor pooled =
      sync.peers ? pool_gradient_sums(grad_weight, grad_bias, pass.saved(kSavedRows), sync)
                 : Tensor();
  const bool overwrites = (is_new || incoming.is_ours) && !pass.needs(kResidual);
  kernel::NormalizeBackwardInput call{.statistics = {.epsilon = epsilon}, .share = share};
  if (activates_twice) {
    call.activation = activation;
    call.bias = pass.saved(kSavedBias);
  }
  pass.set(kX,
           deinterleave(internal::DeferredNorm<kernel::NormalizeBackwardInput>::apply(
               call,
               {input, grad, mean, variance, weight, sync.peers ? pooled.select(0, 0) : grad_weight,
                sync.peers ? pooled.select(0, 1) : grad_bias},
               overwrites ? grad : Tensor())));
  pass.set(kResidual, deinterleave(grad));
}

// With no peers in `sync`, it is the plain op, for which `running.batches` is optional.
Variable normalize(const Variable& x, const Variable& weight, const Variable& bias,
                   const RunningStatistics& running, const BatchNormOptions& options,
                   const NormSync& sync) {
  const TracedOp traced(OpKind::kBatchNorm,
                        {x, weight, bias, running.mean, running.variance, options.fusion.residual});
  const Tensor& running_mean = running.mean;
  const Tensor& running_variance = running.variance;
  const Variable& residual = options.fusion.residual;
  Runtime& runtime = internal::common_runtime("batch_norm", {&x, &weight, &bias, &residual});
  check_operands(x, weight, bias, residual);
  if (!options.training || running_mean.is_defined() || running_variance.is_defined()) {
    check_running("running mean", running_mean, x);
    check_running("running variance", running_variance, x);
  }
  const DType wide = accumulator_of(x.dtype());
  const int64_t lanes = lanes_of(x.value());
  const Tensor input = lanes > 1 ? x.value() : packed(x.value());
  const int64_t rows = input.count() / input.size(1);

  Tensor mean = running_mean;
  Tensor variance = running_variance;
  const bool updates = options.training && running_mean.is_defined() && !is_recomputing(runtime);
  if (options.training) {
    mean = Tensor::empty(runtime, weight.shape(), {wide});
    variance = mean.empty_like(wide);
    kernel::RunningMoments own;
    if (updates && !sync.peers && rows >= 2) {
      running_mean.mark_changed();
      running_variance.mark_changed();
      if (running.batches.is_defined()) running.batches.mark_changed();
      own = {options.momentum, running_mean, running_variance, running.batches};
    }
    const Tensor values = packed(input, lanes);
    runtime.launch(kernel::ChannelMoments{
        .input = to_rows(values), .mean = mean, .variance = variance, .running = own});
  }
  double share = options.training && rows > 0 ? 1 / static_cast<double>(rows) : 0;
  Tensor pooled_rows;
  if (sync.peers) {
    const PooledMoments pooled = pool_moments(mean, variance, rows, sync);
    if (updates) update_running(running, pooled, options.momentum);
    mean = pooled.mean;
    variance = pooled.variance;
    pooled_rows = pooled.rows;
    share = 1;  // Backward divides the sums themselves, since only the device knows by what.
  }

  const Tensor scale = weight.value().to(wide).contiguous();
  const Tensor shift = bias.value().to(wide).contiguous();
  const Settings settings{options.epsilon, activation_of(options.fusion), lanes, share, sync};
  const std::vector<Tensor> operands = {input, residual.value(), mean, variance, scale, shift};
  const Tensor gates =
      residual.is_defined() ? room_for_gates(input, settings.activation) : Tensor();
  const Tensor output = normalized(operands, settings, gates);

  // Past a residual, only gates or the result show the activation's slope. With no activation,
  // recomputing it would keep the residual for nothing.
  const bool is_activated = settings.activation != Activation::kNone;
  const bool needs_output = is_activated && residual.is_defined() && !gates.is_defined();
  const std::vector<Variable> inputs = {x, weight, bias, residual};
  const auto again = [settings](const std::vector<Tensor>& kept) {
    return normalized(kept, settings);
  };
  const auto recompute =
      (is_activated || !residual.is_defined()) && is_worth_recomputing(output)
          ? std::make_shared<Recompute>("batch_norm", output, operands, inputs, again)
          : nullptr;
  const Variable result = record_op(
      "batch_norm", output, inputs,
      {input, scale, shift, mean, variance, needs_output && !recompute ? output : Tensor(),
       pooled_rows, gates},
      [settings, needs_output, recompute](Backward& pass) {
        batch_norm_backward(
            pass, needs_output && recompute ? recompute->result() : pass.saved(kSavedOutput),
            settings);
      });
  if (result.requires_grad()) {
    Node::of(result)->recompute = recompute;
    Node::of(result)->adds_gradients = true;
  }
  return traced.result(result, {{"training", options.training},
                                {"momentum", options.momentum},
                                {"epsilon", options.epsilon},
                                {"relu", options.fusion.relu}});
}

// A traced graph shows ReLU6 and hardswish as ops of their own. Nor does hardswish's result show
// its slope, which backward would need past a residual.
Variable normalize_and_activate(const Variable& x, const Variable& weight, const Variable& bias,
                                const RunningStatistics& running, BatchNormOptions options,
                                const NormSync& sync) {
  NormFusion& fusion = options.fusion;
  const Activation activation = activation_of(fusion);
  const bool is_traced = x.is_defined() && x.runtime().state<AutogradModes>().tracer != nullptr;
  if (activation == Activation::kRelu6 && is_traced) {
    fusion.relu6 = false;
    return relu6(normalize(x, weight, bias, running, options, sync));
  }
  if (activation == Activation::kHardswish && (is_traced || fusion.residual.is_defined())) {
    fusion.hardswish = false;
    return hardswish(normalize(x, weight, bias, running, options, sync));
  }
  return normalize(x, weight, bias, running, options, sync);
}

}  // namespace

Variable batch_norm(const Variable& x, const Variable& weight, const Variable& bias,
                    const Tensor& running_mean, const Tensor& running_variance,
                    const BatchNormOptions& options) {
  return normalize_and_activate(x, weight, bias, {running_mean, running_variance}, options, {});
}

Variable batch_norm(const Variable& x, const Variable& weight, const Variable& bias,
                    const RunningStatistics& running, const BatchNormOptions& options) {
  return normalize_and_activate(x, weight, bias, running, options, {});
}

Variable sync_batch_norm(const Variable& x, const Variable& weight, const Variable& bias,
                         const RunningStatistics& running, const BatchNormOptions& options,
                         const NormSync& sync) {
  if (!options.training || !sync.peers) {
    fail("sync_batch_norm: it is for training, with peers. Otherwise call batch_norm().");
  }
  return normalize_and_activate(x, weight, bias, running, options, sync);
}

}  // namespace coppice
