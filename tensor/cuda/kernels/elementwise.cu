#include <algorithm>
#include <cstring>
#include <utility>

#include "tensor/backend/elementwise.h"
#include "tensor/backend/loop_nest.h"
#include "tensor/backend/scalar_math.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/elements.h"
#include "tensor/cuda/kernels/launch.h"

namespace coppice::cuda {
namespace {

// output = function(inputs...) for views with any strides: the kernel behind every elementwise op.

// A LoopNest for the device, innermost loop first, in which that loop counts packs.
struct Walk {
  Walk(const LoopNest& nest, int width) : rank(nest.sizes.rank()) {
    for (int axis = 0; axis < rank; ++axis) {
      const int loop = rank - 1 - axis;
      const int step = axis == 0 ? width : 1;
      sizes[axis] = nest.sizes[loop] / step;
      count *= sizes[axis];
      for (int view = 0; view < LoopNest::kMaxViews && nest.strides[view].rank() > 0; ++view) {
        strides[axis][view] = nest.strides[view][loop] * step;
      }
    }
  }

  int rank;
  int64_t count = 1;
  int64_t sizes[kMaxRank] = {};
  int64_t strides[kMaxRank][LoopNest::kMaxViews] = {};
};

template <class T, int kView>
struct MapInput {
  static constexpr int kPlace = kView;
  const T* data;
};

template <class Output, int kWidth, class Function, class... Packs>
__device__ Pack<Output, kWidth> apply_to_packs(const Function& function, const Packs&... packs) {
  Pack<Output, kWidth> result;
  COPPICE_UNROLL
  for (int i = 0; i < kWidth; ++i) result[i] = function(packs[i]...);
  return result;
}

// Nothing is __restrict__, because the output may be an input.
template <int kWidth, class Function, class Output, class... Inputs>
COPPICE_KERNEL map_kernel(const __grid_constant__ Walk walk, Function function, Output* output,
                          Inputs... inputs) {
  constexpr int kViews = 1 + sizeof...(Inputs);
  for (int64_t item = first_item(); item < walk.count; item += item_step()) {
    int64_t offsets[kViews] = {};
    int64_t rest = item;
    for (int axis = 0; rest != 0; ++axis) {
      // The outermost loop needs no division, so views without gaps need none at all.
      const int64_t outer = axis + 1 == walk.rank ? 0 : rest / walk.sizes[axis];
      const int64_t position = rest - outer * walk.sizes[axis];
      COPPICE_UNROLL
      for (int view = 0; view < kViews; ++view)
        offsets[view] += position * walk.strides[axis][view];
      rest = outer;
    }
    store_pack(output + offsets[0],
               apply_to_packs<Output, kWidth>(
                   function, load_pack<kWidth>(inputs.data + offsets[Inputs::kPlace])...));
  }
}

template <int kWidth, class Function, class Output, class... Inputs>
void launch_map(StreamContext& context, const char* op, const LoopNest& nest,
                const Function& function, Output* output, Inputs... inputs) {
  const Walk walk(nest, kWidth);
  void (*kernel)(Walk, Function, Output*, Inputs...) =
      map_kernel<kWidth, Function, Output, Inputs...>;
  launch(context, op, blocks_for(walk.count), kernel, walk, function, output, inputs...);
}

// Whether each run of the innermost loop is adjacent elements, and starts where a pack may.
inline bool runs_hold_packs(const View& view, const Strides& strides, int width) {
  const int inner = strides.rank() - 1;
  return strides[inner] == 1 && is_aligned(view.data, width * size_of(view.dtype)) &&
         std::all_of(strides.begin(), strides.end() - 1,
                     [width](int64_t stride) { return stride % width == 0; });
}

// Inputs... are the types of `inputs`, and Output that of `output`. Only with `kTuned` is there a
// second kernel that moves packs.
template <bool kTuned, class Output, class... Inputs, class Function, class... Views>
void map(StreamContext& context, const char* op, const Function& function, const View& output,
         const Views&... inputs) {
  if (output.count() == 0) return;
  context.count_bytes(output, inputs...);
  LoopNest nest({&output, &inputs...});
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    int64_t done = 0;  // Along the innermost loop.
    if constexpr (kTuned) {
      // Below this, one launch costs less than one for the packs and one for the remainder.
      constexpr int64_t kFewElements = 4096;
      constexpr int kWidth = std::min({kPackWidth<Output>, kPackWidth<Inputs>...});
      int64_t& run = nest.sizes[nest.sizes.rank() - 1];
      if ((run % kWidth == 0 || run > kFewElements) &&
          runs_hold_packs(output, nest.strides[0], kWidth) &&
          (runs_hold_packs(inputs, nest.strides[kIndex + 1], kWidth) && ...)) {
        launch_map<kWidth>(context, op, nest, function, output.as<Output>(),
                           MapInput<Inputs, kIndex + 1>{inputs.template as<Inputs>()}...);
        done = run - run % kWidth;
        run -= done;
      }
    }
    launch_map<1>(context, op, nest, function, output.as<Output>() + done,
                  MapInput<Inputs, kIndex + 1>{inputs.template as<Inputs>() + done}...);
  }(std::make_integer_sequence<int, sizeof...(Inputs)>{});
}

// The op is chosen inside the kernel. All threads take the same branch and memory sets the pace, so
// a kernel for each op would only lengthen the build.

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

template <class Result>
struct MixedSum {
  template <class A, class B>
  __device__ Result operator()(A a, B b) const {
    return convert<Result>(widen(a) + widen(b));
  }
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

template <class T>
struct SelectionOrZero {
  __device__ T operator()(uint8_t condition, T x) const {
    return (condition != 0) == keeps_where ? x : T{};
  }
  bool keeps_where;
};

template <class T>
COPPICE_KERNEL pixels_kernel(scalar::PixelStandardizer<T> batch) {
  for (int64_t item = first_item(); item < batch.pixels; item += item_step()) batch.write(item);
}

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

COPPICE_KERNEL normal_kernel(float* output, int64_t count, int64_t features,
                             const int64_t* position, uint64_t layer_key) {
  const uint64_t key = derive_key(position[0], layer_key);
  for (int64_t i = first_item(); i < count; i += item_step()) {
    output[i] = scalar::normal_at(key, position[1] + i / features, i % features);
  }
}

template <class T>
struct ColumnCoefficients {
  const Wide<T>* center;
  const Wide<T>* slope;
  const Wide<T>* shift;
  const Wide<T>* scale;
};

template <class T>
COPPICE_KERNEL column_affine_kernel(int64_t count, int64_t n, int64_t inner,
                                    ColumnCoefficients<T> k, const T* __restrict__ input,
                                    const T* __restrict__ other, T* __restrict__ output) {
  for (int64_t i = first_item(); i < count; i += item_step()) {
    const int64_t column = i / (n * inner) * inner + i % inner;
    Wide<T> value = (widen(input[i]) - k.center[column]) * k.slope[column] + k.shift[column];
    if (other) value += widen(other[i]) * k.scale[column];
    output[i] = convert<T>(value);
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

  void run(const kernel::CopyMany& call) override {
    for (const kernel::Copy& copy : call.copies) {
      can_share_launch(copy) ? context_.count_bytes(copy.input, copy.output) : run(copy);
    }
    launch_shared_copies(context_, call);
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
    if (call.a.dtype != call.b.dtype || call.a.dtype != call.output.dtype) return add_mixed(call);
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
    visit_size(call.output.dtype, [&]<class T>(T) {
      constexpr bool kTuned = sizeof(T) == 2 || sizeof(T) == 4;
      if (call.a && call.b) {
        return map<kTuned, T, uint8_t, T, T>(context_, "select", Selection<T>{}, call.output,
                                             call.condition, call.a, call.b);
      }
      map<kTuned, T, uint8_t, T>(context_, "select", SelectionOrZero<T>{!call.b}, call.output,
                                 call.condition, call.b ? call.b : call.a);
    });
  }

  void run(const kernel::Dropout& call) override {
    context_.count_bytes(call.input, call.output);
    constexpr int64_t kElementsPerThread = 4;  // Each thread has a key to derive.
    const int64_t count = call.input.count();
    visit_floating(call.input.dtype, [&]<class T>(T) {
      launch(context_, "dropout", blocks_for(divide_up(count, kElementsPerThread)),
             dropout_kernel<T>, call.input.as<T>(), call.output.as<T>(), count, call.input.shape[1],
             call.position.as<int64_t>(), call.layer_key, static_cast<float>(call.probability),
             static_cast<Wide<T>>(1 / (1 - call.probability)));
    });
  }

  void run(const kernel::RandomNormal& call) override {
    context_.count_bytes(call.output);
    const int64_t count = call.output.count();
    launch(context_, "randn", blocks_for(count), normal_kernel, call.output.as<float>(), count,
           call.output.shape[1], call.position.as<int64_t>(), call.layer_key);
  }

  void run(const kernel::ColumnAffine& call) override {
    context_.count_bytes(call.input, call.other, call.output);
    const Shape& shape = call.input.shape;
    visit_floating(call.input.dtype, [&]<class T>(T) {
      using W = Wide<T>;
      const ColumnCoefficients<T> k{call.center.as<W>(), call.slope.as<W>(), call.shift.as<W>(),
                                    call.scale.as<W>()};
      launch(context_, "column affine", blocks_for(shape.count()), column_affine_kernel<T>,
             shape.count(), shape[1], shape[2], k, call.input.as<T>(), call.other.as<T>(),
             call.output.as<T>());
    });
  }

  void run(const kernel::StandardizePixels& call) override {
    context_.count_bytes(call.input, call.output);
    const auto start = [&]<class T>(const scalar::PixelStandardizer<T>& batch) {
      launch(context_, "standardize", blocks_for(batch.pixels), pixels_kernel<T>, batch);
    };
    if (call.output.dtype == DType::kFloat32) return start(scalar::PixelStandardizer<float>(call));
    start(scalar::PixelStandardizer<BFloat16>(call));
  }

 private:
  void add_mixed(const kernel::Binary& call) {
    const bool swaps = call.a.dtype == DType::kBFloat16;  // Then two kernels fewer will do.
    const View& a = swaps ? call.b : call.a;
    const View& b = swaps ? call.a : call.b;
    const auto add = [&]<class A, class B, class Result>(A, B, Result) {
      map<true, Result, A, B>(context_, "add", MixedSum<Result>{}, call.output, a, b);
    };
    if (a.dtype == DType::kBFloat16) return add(BFloat16{}, BFloat16{}, float{});
    if (b.dtype == DType::kFloat32) return add(float{}, float{}, BFloat16{});
    if (call.output.dtype == DType::kFloat32) return add(float{}, BFloat16{}, float{});
    add(float{}, BFloat16{}, BFloat16{});
  }

  StreamContext& context_;
};

}  // namespace

std::unique_ptr<kernel::ElementwiseKernels> make_elementwise(StreamContext& context) {
  return std::make_unique<Elementwise>(context);
}

}  // namespace coppice::cuda
