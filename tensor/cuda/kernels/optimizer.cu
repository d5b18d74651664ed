#include "tensor/backend/optimizer.h"

#include <new>

#include "tensor/backend/update_rules.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/elements.h"
#include "tensor/cuda/kernels/launch.h"
#include "tensor/cuda/kernels/sum.h"
#include "tensor/cuda/kernels/table.h"

// One launch updates every parameter.
namespace coppice::cuda {
namespace {

template <class T>
struct Slot {
  T* weight;
  const T* grad;
  T* first_moment;
  T* second_moment;
  const uint8_t* mask;
  const int64_t* steps;
  int64_t count;
  double weight_decay;
};

template <class T>
struct Sgd {
  using Rule = scalar::SgdRule<T>;
  __device__ Rule rule_for(const Slot<T>& slot) const {
    return {static_cast<T>(*learning_rate), static_cast<T>(slot.weight_decay),
            static_cast<T>(momentum), nesterov};
  }

  const double* learning_rate;
  double momentum;
  bool nesterov;
};

template <class T>
struct Adam {
  using Rule = scalar::AdamRule<T>;
  __device__ Rule rule_for(const Slot<T>& slot) const {
    return {*learning_rate, slot.weight_decay, decoupled_decay, beta1, beta2, epsilon, *slot.steps};
  }

  const double* learning_rate;
  double beta1;
  double beta2;
  double epsilon;
  bool decoupled_decay;
};

template <class T>
struct Adadelta {
  using Rule = scalar::AdadeltaRule<T>;
  __device__ Rule rule_for(const Slot<T>& slot) const {
    return {*learning_rate, slot.weight_decay, rho, epsilon};
  }

  const double* learning_rate;
  double rho;
  double epsilon;
};

template <class T>
struct Rmsprop {
  using Rule = scalar::RmspropRule<T>;
  __device__ Rule rule_for(const Slot<T>& slot) const {
    return {*learning_rate, slot.weight_decay, alpha, epsilon, momentum};
  }

  const double* learning_rate;
  double alpha;
  double epsilon;
  double momentum;
};

template <class T>
struct Blend {
  using Rule = scalar::BlendRule<T>;
  __device__ Rule rule_for(const Slot<T>&) const { return Rule(*keep); }

  const double* keep;
};

template <int kWidth, class Method, class T>
__device__ void update(const typename Method::Rule& rule, const Slot<T>& slot, int64_t at) {
  using Values = Pack<T, kWidth>;
  Values weight = load_pack<kWidth>(slot.weight + at);
  const Values grad = slot.grad ? load_pack<kWidth>(slot.grad + at) : Values{};
  Values first = slot.first_moment ? load_pack<kWidth>(slot.first_moment + at) : Values{};
  Values second = slot.second_moment ? load_pack<kWidth>(slot.second_moment + at) : Values{};
  const auto mask = slot.mask ? load_pack<kWidth>(slot.mask + at) : Pack<uint8_t, kWidth>{};
  COPPICE_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    rule.apply(weight[i], grad[i], first[i], second[i]);
    if (slot.mask && mask[i] == 0) weight[i] = first[i] = second[i] = 0;
  }
  store_pack(slot.weight + at, weight);
  if (slot.first_moment) store_pack(slot.first_moment + at, first);
  if (slot.second_moment) store_pack(slot.second_moment + at, second);
}

template <class T, class Method>
COPPICE_KERNEL step_kernel(const __grid_constant__ Table<Slot<T>> table, Method method) {
  static_assert(sizeof table + sizeof method <= 32764, "CUDA's limit on a kernel's arguments");
  using Rule = typename Method::Rule;
  constexpr int kWidth = kPackWidth<T>;
  const auto [slot, start, end] = table.share();

  // Adam's rule takes two powers in fp64, so one thread makes it for the block.
  __shared__ T rule_memory[(sizeof(Rule) + sizeof(T) - 1) / sizeof(T)];
  if (threadIdx.x == 0) new (rule_memory) Rule(method.rule_for(slot));
  __syncthreads();
  const void* made = rule_memory;
  const Rule rule = *static_cast<const Rule*>(made);

  const bool has_packs = is_aligned(slot.weight) && is_aligned(slot.grad) &&
                         is_aligned(slot.first_moment) && is_aligned(slot.second_moment) &&
                         is_aligned(slot.mask, kWidth);
  const int64_t packed_end = has_packs ? end - end % kWidth : start;
  for (int64_t at = start + threadIdx.x * kWidth; at < packed_end; at += kBlockSize * kWidth) {
    update<kWidth, Method>(rule, slot, at);
  }
  for (int64_t at = packed_end + threadIdx.x; at < end; at += kBlockSize) {
    update<1, Method>(rule, slot, at);
  }
}

// Each warp writes the sum of its part of the block's elements.
template <class T>
COPPICE_KERNEL squares_kernel(const __grid_constant__ Table<Slot<T>> table, double* warp_sums) {
  const auto [slot, start, end] = table.share();
  double sum = 0;
  for (int64_t at = start + threadIdx.x; at < end; at += kBlockSize) {
    const double grad = slot.mask && slot.mask[at] == 0 ? 0 : slot.grad[at];
    sum += grad * grad;
  }
  sum = warp_sum(sum);
  if (lane() == 0) warp_sums[first_item<kWarpSize>()] = sum;
}

template <class T>
Slot<T> update_slot(const kernel::ParameterUpdate& update) {
  return {update.weight.as<T>(),
          update.grad.as<T>(),
          update.first_moment.as<T>(),
          update.second_moment.as<T>(),
          update.mask.as<uint8_t>(),
          update.steps.as<int64_t>(),
          update.weight.dtype == dtype_of<T>() ? update.weight.count() : 0,
          update.weight_decay};
}

template <class T>
Slot<T> gradient_slot(const kernel::MaskedGradient& gradient) {
  Slot<T> slot{};
  slot.grad = gradient.grad.as<T>();
  slot.mask = gradient.mask.as<uint8_t>();
  slot.count = gradient.grad.dtype == dtype_of<T>() ? gradient.grad.count() : 0;
  return slot;
}

class Optimizer final : public kernel::OptimizerKernels {
 public:
  explicit Optimizer(StreamContext& context) : context_(context) {}

  void run(const kernel::SgdStep& call) override {
    step<Sgd>("sgd", call.updates, call.learning_rate.as<double>(), call.momentum, call.nesterov);
  }

  void run(const kernel::AdamStep& call) override {
    step<Adam>("adam", call.updates, call.learning_rate.as<double>(), call.beta1, call.beta2,
               call.epsilon, call.decoupled_decay);
  }

  void run(const kernel::AdadeltaStep& call) override {
    step<Adadelta>("adadelta", call.updates, call.learning_rate.as<double>(), call.rho,
                   call.epsilon);
  }

  void run(const kernel::RmspropStep& call) override {
    step<Rmsprop>("rmsprop", call.updates, call.learning_rate.as<double>(), call.alpha,
                  call.epsilon, call.momentum);
  }

  void run(const kernel::BlendStep& call) override {
    step<Blend>("blend", call.updates, call.keep.as<double>());
  }

  void run(const kernel::GradientSquares& call) override {
    constexpr const char* kOp = "gradient squares";
    constexpr int64_t kWarps = kBlockSize / kWarpSize;
    int64_t count = 0;
    for (const kernel::MaskedGradient& gradient : call.gradients) {
      context_.count_bytes(gradient.grad, gradient.mask);
      count += kWarps * divide_up(gradient.grad.count(), kBlockElements);
    }
    if (count == 0) return context_.zero(kOp, call.sum.data, sizeof(double));
    double* const warp_sums = context_.workspace<double>(count + partials_of_rows(1, count));
    double* next = warp_sums;
    const auto add_squares = [&]<class T>(const Table<Slot<T>>& table, int64_t blocks) {
      launch(context_, kOp, blocks, squares_kernel<T>, table, next);
      next += kWarps * blocks;
    };
    for_each_table(kOp, call.gradients, gradient_slot<float>, add_squares);
    for_each_table(kOp, call.gradients, gradient_slot<double>, add_squares);
    sum_long_rows<double>(context_, warp_sums, 1, count, warp_sums + count, {call.sum.data});
  }

 private:
  template <template <class> class Method, class... Settings>
  void step(const char* op, const std::vector<kernel::ParameterUpdate>& updates,
            Settings... settings) {
    for (const kernel::ParameterUpdate& update : updates) {
      context_.count_bytes(update.grad, update.mask, update.weight, update.first_moment,
                           update.second_moment);
      context_.count_bytes(update.weight, update.first_moment, update.second_moment);
    }
    const auto run_table = [&]<class T>(const Table<Slot<T>>& table, int64_t blocks) {
      launch(context_, op, blocks, step_kernel<T, Method<T>>, table, Method<T>{settings...});
    };
    for_each_table(op, updates, update_slot<float>, run_table);
    for_each_table(op, updates, update_slot<double>, run_table);
  }

  StreamContext& context_;
};

}  // namespace

std::unique_ptr<kernel::OptimizerKernels> make_optimizer(StreamContext& context) {
  return std::make_unique<Optimizer>(context);
}

}  // namespace coppice::cuda
