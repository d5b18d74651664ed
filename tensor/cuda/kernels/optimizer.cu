#include "tensor/backend/optimizer.h"

#include <new>

#include "tensor/backend/scalar_math.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/elements.h"
#include "tensor/cuda/kernels/launch.h"

// One launch updates every parameter. The list of them travels as a kernel argument, so it needs no
// upload, and a graph keeps its own copy.
namespace coppice::cuda {
namespace {

constexpr int64_t kBlockElements = 4096;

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
struct Table {
  static constexpr int kCapacity = 480;  // ResNet-152 has 467 parameters.

  // The slot that `block` works on.
  __device__ int find(int block) const {
    int low = 0;
    for (int high = size; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (first_block[middle] <= block) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }

  Slot<T> slots[kCapacity];
  int first_block[kCapacity];
  int size;
};

template <class T>
struct Sgd {
  using Rule = scalar::SgdRule<T>;
  __device__ Rule rule_for(const Slot<T>& slot) const {
    return {static_cast<T>(*learning_rate), static_cast<T>(slot.weight_decay),
            static_cast<T>(momentum), nesterov};
  }
  __device__ static void apply(const Rule& rule, T& weight, T grad, T& velocity, T&) {
    rule.apply(weight, grad, velocity);
  }

  const double* learning_rate;
  double momentum;
  bool nesterov;
};

template <class T>
struct Adam {
  using Rule = scalar::AdamRule<T>;
  __device__ Rule rule_for(const Slot<T>& slot) const {
    return {*learning_rate, slot.weight_decay, beta1, beta2, epsilon, *slot.steps};
  }
  __device__ static void apply(const Rule& rule, T& weight, T grad, T& mean, T& square) {
    rule.apply(weight, grad, mean, square);
  }

  const double* learning_rate;
  double beta1;
  double beta2;
  double epsilon;
};

template <int kWidth, class Method, class T>
__device__ void update(const typename Method::Rule& rule, const Slot<T>& slot, int64_t at) {
  using Values = Pack<T, kWidth>;
  Values weight = load_pack<kWidth>(slot.weight + at);
  const Values grad = load_pack<kWidth>(slot.grad + at);
  Values first = slot.first_moment ? load_pack<kWidth>(slot.first_moment + at) : Values{};
  Values second = slot.second_moment ? load_pack<kWidth>(slot.second_moment + at) : Values{};
  const auto mask = slot.mask ? load_pack<kWidth>(slot.mask + at) : Pack<uint8_t, kWidth>{};
  COPPICE_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    Method::apply(rule, weight[i], grad[i], first[i], second[i]);
    if (slot.mask && mask[i] == 0) weight[i] = first[i] = second[i] = 0;
  }
  store_pack(slot.weight + at, weight);
  if (slot.first_moment) store_pack(slot.first_moment + at, first);
  if (slot.second_moment) store_pack(slot.second_moment + at, second);
}

template <class T, class Method>
COPPICE_KERNEL step_kernel(const __grid_constant__ Table<T> table, Method method) {
  static_assert(sizeof table + sizeof method <= 32764, "CUDA's limit on a kernel's arguments");
  using Rule = typename Method::Rule;
  constexpr int kWidth = kPackWidth<T>;
  const int block = static_cast<int>(blockIdx.x);
  const int number = table.find(block);
  const Slot<T> slot = table.slots[number];

  // Adam's rule takes two powers in fp64, so one thread makes it for the block.
  __shared__ T rule_memory[(sizeof(Rule) + sizeof(T) - 1) / sizeof(T)];
  if (threadIdx.x == 0) new (rule_memory) Rule(method.rule_for(slot));
  __syncthreads();
  const void* made = rule_memory;
  const Rule rule = *static_cast<const Rule*>(made);

  const int64_t start = (block - table.first_block[number]) * kBlockElements;
  const int64_t end = smaller(start + kBlockElements, slot.count);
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

class Optimizer final : public kernel::OptimizerKernels {
 public:
  explicit Optimizer(StreamContext& context) : context_(context) {}

  void run(const kernel::SgdStep& call) override {
    const double* rate = call.learning_rate.as<double>();
    step("sgd", call.updates, Sgd<float>{rate, call.momentum, call.nesterov});
    step("sgd", call.updates, Sgd<double>{rate, call.momentum, call.nesterov});
  }

  void run(const kernel::AdamStep& call) override {
    const double* rate = call.learning_rate.as<double>();
    step("adam", call.updates, Adam<float>{rate, call.beta1, call.beta2, call.epsilon});
    step("adam", call.updates, Adam<double>{rate, call.beta1, call.beta2, call.epsilon});
  }

 private:
  // Updates the parameters of type T.
  template <class T, template <class> class Method>
  void step(const char* op, const std::vector<kernel::ParameterUpdate>& updates,
            const Method<T>& method) {
    Table<T> table{};
    int64_t blocks = 0;
    const auto flush = [&] {
      launch(context_, op, blocks, step_kernel<T, Method<T>>, table, method);
      table.size = 0;
      blocks = 0;
    };
    for (const kernel::ParameterUpdate& parameter : updates) {
      const int64_t count = parameter.weight.count();
      if (parameter.weight.dtype != dtype_of<T>() || count == 0) continue;
      if (table.size == Table<T>::kCapacity) flush();
      table.first_block[table.size] = to_int(blocks, op);
      table.slots[table.size++] = {parameter.weight.as<T>(),
                                   parameter.grad.as<T>(),
                                   parameter.first_moment.as<T>(),
                                   parameter.second_moment.as<T>(),
                                   parameter.mask.as<uint8_t>(),
                                   parameter.steps.as<int64_t>(),
                                   count,
                                   parameter.weight_decay};
      blocks += divide_up(count, kBlockElements);
    }
    flush();
  }

  StreamContext& context_;
};

}  // namespace

std::unique_ptr<kernel::OptimizerKernels> make_optimizer(StreamContext& context) {
  return std::make_unique<Optimizer>(context);
}

}  // namespace coppice::cuda
