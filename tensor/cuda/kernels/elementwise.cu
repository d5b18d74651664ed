#include "tensor/backend/elementwise.h"

#include <cstring>

#include "tensor/backend/scalar_math.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/map.h"

// The op is chosen inside the kernel. All threads take the same branch and memory sets the pace, so
// a kernel for each op would only lengthen the build.
namespace coppice::cuda {
namespace {

using kernel::BinaryOp;
using kernel::UnaryOp;

template <class T>
constexpr bool kIsTuned = std::is_same_v<T, float> || std::is_same_v<T, BFloat16>;

// Returns function(std::integral_constant<Op, op>()), for ops from kOp to kLast.
template <auto kOp, auto kLast, class Function>
__device__ auto with_op([[maybe_unused]] decltype(kOp) op, const Function& function) {
  using Op = decltype(kOp);
  if constexpr (kOp != kLast) {
    constexpr auto kNext = static_cast<Op>(static_cast<int>(kOp) + 1);
    if (op != kOp) return with_op<kNext, kLast>(op, function);
  }
  return function(std::integral_constant<Op, kOp>());
}

template <class To>
struct Conversion {
  template <class From>
  __device__ To operator()(From value) const {
    return convert<To>(value);
  }
};

template <class T>
struct Constant {
  __device__ T operator()() const { return value; }
  T value;
};

template <class T>
struct UnaryFunction {
  __device__ T operator()(T x) const {
    return convert<T>(with_op<UnaryOp::kAbs, UnaryOp::kShift>(
        op, [&](auto chosen) { return scalar::unary<decltype(chosen)::value>(widen(x), alpha); }));
  }
  UnaryOp op;
  Wide<T> alpha;
};

template <class T>
struct UnaryGradient {
  __device__ T operator()(T grad, T saved) const {
    return convert<T>(with_op<UnaryOp::kAbs, UnaryOp::kShift>(op, [&](auto chosen) {
      return scalar::unary_backward<decltype(chosen)::value>(widen(grad), widen(saved), alpha);
    }));
  }
  UnaryOp op;
  Wide<T> alpha;
};

template <class T>
struct BinaryFunction {
  __device__ T operator()(T a, T b) const {
    return convert<T>(with_op<BinaryOp::kAdd, BinaryOp::kMinimum>(op, [&](auto chosen) {
      return scalar::binary<decltype(chosen)::value>(widen(a), widen(b));
    }));
  }
  BinaryOp op;
};

template <class T>
struct Comparison {
  __device__ bool operator()(T a, T b) const { return scalar::compare(op, widen(a), widen(b)); }
  kernel::CompareOp op;
};

template <class T>
struct Selection {
  __device__ T operator()(uint8_t condition, T a, T b) const { return condition != 0 ? a : b; }
};

// Philox, not memory, sets the pace here.
template <class T>
COPPICE_KERNEL dropout_kernel(const T* input, T* output, int64_t count, int64_t features,
                              const int64_t* position, uint64_t layer_key, float probability,
                              Wide<T> scale) {
  const uint64_t key = derive_key(position[0], layer_key);
  for (int64_t i = first_item(); i < count; i += item_step()) {
    const bool keeps =
        scalar::dropout_keeps(key, position[1] + i / features, i % features, probability);
    output[i] = keeps ? convert<T>(widen(input[i]) * scale) : T{};
  }
}

class Elementwise final : public kernel::ElementwiseKernels {
 public:
  explicit Elementwise(StreamContext& context) : context_(context) {}

  void run(const kernel::Copy& call) override {
    if (call.input.dtype == call.output.dtype) {
      return visit_size(call.input.dtype, [&]<class T>(T) {
        map<true, T, T>(context_, "copy", Conversion<T>{}, call.output, call.input);
      });
    }
    visit_dtype(call.input.dtype, [&]<class From>(From) {
      visit_dtype(call.output.dtype, [&]<class To>(To) {
        if constexpr (!std::is_same_v<From, To>) {
          constexpr bool kTuned = kIsTuned<To> && (kIsTuned<From> || std::is_same_v<From, uint8_t>);
          map<kTuned, To, From>(context_, "copy", Conversion<To>{}, call.output, call.input);
        }
      });
    });
  }

  void run(const kernel::Fill& call) override {
    unsigned char bits[sizeof(double)] = {};
    visit_dtype(call.output.dtype, [&]<class T>(T) {
      const T value = convert<T>(call.value);
      std::memcpy(bits, &value, sizeof value);
    });
    visit_size(call.output.dtype, [&]<class T>(T value) {
      std::memcpy(&value, bits, sizeof value);
      map<true, T>(context_, "fill", Constant<T>{value}, call.output);
    });
  }

  void run(const kernel::Unary& call) override {
    visit_floating(call.input.dtype, [&]<class T>(T) {
      const UnaryFunction<T> function{call.op, static_cast<Wide<T>>(call.alpha)};
      map<kIsTuned<T>, T, T>(context_, "unary", function, call.output, call.input);
    });
  }

  void run(const kernel::UnaryBackward& call) override {
    visit_floating(call.saved.dtype, [&]<class T>(T) {
      const UnaryGradient<T> function{call.op, static_cast<Wide<T>>(call.alpha)};
      map<kIsTuned<T>, T, T, T>(context_, "unary backward", function, call.grad_input,
                                call.grad_output, call.saved);
    });
  }

  void run(const kernel::Binary& call) override {
    visit_numeric(call.a.dtype, [&]<class T>(T) {
      map<kIsTuned<T>, T, T, T>(context_, "binary", BinaryFunction<T>{call.op}, call.output, call.a,
                                call.b);
    });
  }

  void run(const kernel::Compare& call) override {
    visit_numeric(call.a.dtype, [&]<class T>(T) {
      map<kIsTuned<T>, bool, T, T>(context_, "compare", Comparison<T>{call.op}, call.output, call.a,
                                   call.b);
    });
  }

  void run(const kernel::Select& call) override {
    visit_size(call.a.dtype, [&]<class T>(T) {
      map<sizeof(T) == 2 || sizeof(T) == 4, T, uint8_t, T, T>(
          context_, "select", Selection<T>{}, call.output, call.condition, call.a, call.b);
    });
  }

  void run(const kernel::Dropout& call) override {
    constexpr int64_t kElementsPerThread = 4;  // Each thread has a key to derive.
    const int64_t count = call.input.count();
    visit_floating(call.input.dtype, [&]<class T>(T) {
      launch(context_, "dropout", blocks_for(divide_up(count, kElementsPerThread)),
             dropout_kernel<T>, call.input.as<T>(), call.output.as<T>(), count, call.input.shape[1],
             call.position.as<int64_t>(), call.layer_key, static_cast<float>(call.probability),
             static_cast<Wide<T>>(1 / (1 - call.probability)));
    });
  }

 private:
  StreamContext& context_;
};

}  // namespace

std::unique_ptr<kernel::ElementwiseKernels> make_elementwise(StreamContext& context) {
  return std::make_unique<Elementwise>(context);
}

}  // namespace coppice::cuda
