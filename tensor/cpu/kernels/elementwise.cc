#include <cstring>

#include "tensor/backend/loop_nest.h"
#include "tensor/backend/scalar_math.h"
#include "tensor/cpu/kernels/column_walk.h"
#include "tensor/cpu/kernels/families.h"
#include "tensor/cpu/kernels/floats.h"
#include "tensor/cpu/sparse/interleaving.h"

namespace coppice::cpu {
namespace {

// `n` elements along the innermost loop. Entries follow the order in which the views were given.
struct Run {
  int64_t n;
  std::array<int64_t, LoopNest::kMaxViews> offset;
  std::array<int64_t, LoopNest::kMaxViews> stride;

  int64_t at(int view, int64_t i) const { return offset[view] + i * stride[view]; }
};

// Short rows that lie apart, such as one head of each token, are no stream to the processor.
constexpr int64_t kRowsAhead = 8;

// Unless it is inlined, g++ finds that it has no effect, and drops the call.
COPPICE_SCALAR void prefetch_row(const View& view, int64_t offset) {
  const std::byte* row = view.as<std::byte>() + offset * size_of(view.dtype);
  __builtin_prefetch(row);
  __builtin_prefetch(row + kLineFloats * sizeof(float));
}

// Whatever is worth sharing at all is cut finely enough for a server's cores.
int64_t elements_per_tile(int64_t count) {
  constexpr int64_t kEnoughTiles = 256;
  if (count <= kTileElements) return count;
  return std::clamp(count / kEnoughTiles / kRunLength * kRunLength, 4 * kRunLength, kTileElements);
}

// The output comes first, so that it is written in memory order.
template <class Body>
void for_each_run(Context& context, std::initializer_list<const View*> views, const Body& body) {
  const LoopNest nest(views);
  const int innermost = nest.sizes.rank() - 1;
  const int64_t length = nest.sizes[innermost];
  const int64_t rows = innermost > 0 ? nest.sizes[innermost - 1] : 1;
  std::array<int64_t, LoopNest::kMaxViews> row_stride{};
  for (size_t v = 0; innermost > 0 && v < views.size(); ++v) {
    row_stride[v] = nest.strides[v][innermost - 1];
  }
  const int64_t elements = nest.sizes.count();
  context.for_each_range(elements, elements_per_tile(elements), [&](int64_t next, int64_t end) {
    while (next < end) {
      Run run{.n = std::min({kRunLength, end - next, length - next % length}), .offset = {}};
      int64_t rest = next;
      for (int axis = innermost; axis >= 0; rest /= nest.sizes[axis--]) {
        const int64_t index = rest % nest.sizes[axis];
        for (size_t v = 0; v < views.size(); ++v) run.offset[v] += index * nest.strides[v][axis];
      }
      for (size_t v = 0; v < views.size(); ++v) run.stride[v] = nest.strides[v][innermost];
      // The divisions above cost more than a short row does, so its neighbours follow without them.
      int64_t count =
          run.n == length ? std::min(rows - next / length % rows, (end - next) / length) : 1;
      for (next += count * run.n; count > 0; --count) {
        for (size_t v = 0; count > kRowsAhead && v < views.size(); ++v) {
          if (row_stride[v] > length)
            prefetch_row(*views.begin()[v], run.offset[v] + kRowsAhead * row_stride[v]);
        }
        body(run);
        for (size_t v = 0; v < row_stride.size(); ++v) run.offset[v] += row_stride[v];
      }
    }
  });
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<To, BFloat16> || std::is_same_v<From, BFloat16>) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

class Elementwise final : public Family<kernel::ElementwiseKernels> {
 public:
  using Family::Family;

  void run(const kernel::Copy& call) override {
    if (copy_if_interleaving(context_, call)) return;
    for_each_run(context_, {&call.output, &call.input},
                 [&](const Run& run) { copy_run(call.output, call.input, run); });
  }

  void run(const kernel::Fill& call) override {
    for_each_run(context_, {&call.output}, [&](const Run& run) {
      visit_dtype(call.output.dtype, [&]<class T>(T) {
        const T value = convert<T>(call.value);
        T* output = call.output.as<T>() + run.offset[0];
        if (run.stride[0] == 1) {
          std::fill_n(output, run.n, value);
        } else {
          for (int64_t i = 0; i < run.n; ++i) output[i * run.stride[0]] = value;
        }
      });
    });
  }

  void run(const kernel::Unary& call) override {
    if (!is_tuned(call.output.dtype)) return context_.reference.run(call);
    map(call.output, call.input, call.input,
        [&](const float* x, const float*, float* y, int64_t n) {
          loops_.unary(call.op, static_cast<float>(call.alpha), x, y, n);
        });
  }

  void run(const kernel::UnaryBackward& call) override {
    if (!is_tuned(call.grad_input.dtype)) return context_.reference.run(call);
    // An op whose derivative is constant need not have saved anything.
    map(call.grad_input, call.grad_output, call.saved ? call.saved : call.grad_output,
        [&](const float* dy, const float* saved, float* dx, int64_t n) {
          loops_.unary_backward(call.op, static_cast<float>(call.alpha), dy, saved, dx, n);
        });
  }

  void run(const kernel::Binary& call) override {
    if (!is_tuned(call.output.dtype)) return context_.reference.run(call);
    map(call.output, call.a, call.b, [&](const float* a, const float* b, float* y, int64_t n) {
      loops_.binary(call.op, a, b, y, n);
    });
  }

  void run(const kernel::Compare& call) override {
    if (!is_tuned(call.a.dtype)) return context_.reference.run(call);
    for_each_run(context_, {&call.output, &call.a, &call.b}, [&](const Run& run) {
      FloatRun a_run(loops_, call.a, run.stride[1]);
      FloatRun b_run(loops_, call.b, run.stride[2]);
      const float* a = a_run.read(run.offset[1], run.n);
      const float* b = b_run.read(run.offset[2], run.n);
      for (int64_t i = 0; i < run.n; ++i) {
        call.output.as<bool>()[run.at(0, i)] = scalar::compare(call.op, a[i], b[i]);
      }
    });
  }

  void run(const kernel::Select& call) override {
    int64_t zero = 0;
    const View a = or_zeros(call.a, call.output, zero);
    const View b = or_zeros(call.b, call.output, zero);
    for_each_run(context_, {&call.output, &call.condition, &a, &b}, [&](const Run& run) {
      visit_dtype(call.output.dtype, [&]<class T>(T) {
        for (int64_t i = 0; i < run.n; ++i) {
          const std::array choices = {b.as<T>()[run.at(3, i)], a.as<T>()[run.at(2, i)]};
          // An index rather than a branch: pruning masks are unpredictable.
          call.output.as<T>()[run.at(0, i)] = choices[call.condition.as<bool>()[run.at(1, i)]];
        }
      });
    });
  }

  void run(const kernel::Dropout& call) override {
    if (!is_tuned(call.output.dtype)) return context_.reference.run(call);
    const int64_t* position = call.position.as<int64_t>();
    const uint64_t key = derive_key(position[0], call.layer_key);
    const int64_t features = call.input.shape[1];
    const auto probability = static_cast<float>(call.probability);
    const auto scale = static_cast<float>(1 / (1 - call.probability));
    context_.for_each_range(call.input.count(), kRunLength, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const bool keeps =
            scalar::dropout_keeps(key, position[1] + i / features, i % features, probability);
        store_float(call.output, i, keeps ? load_float(call.input, i) * scale : 0);
      }
    });
  }

  void run(const kernel::RandomNormal& call) override {
    const int64_t* position = call.position.as<int64_t>();
    const uint64_t key = derive_key(position[0], call.layer_key);
    const int64_t features = call.output.shape[1];
    context_.for_each_range(call.output.count(), kRunLength, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        store_float(call.output, i,
                    scalar::normal_at(key, position[1] + i / features, i % features));
      }
    });
  }

  // Batch norm's loops, with coefficients for each matrix.
  void run(const kernel::ColumnAffine& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const Shape& shape = call.input.shape;
    const ColumnWalk walk(context_, shape[0], shape[1], shape[2]);
    const int64_t size = shape[0] * walk.line_length();
    float* lines = context_.operand_scratch.get<float>(4 * size);
    const float* center = walk.spread_each(lines, call.center);
    const float* slope = walk.spread_each(lines + size, call.slope);
    const float* shift = walk.spread_each(lines + 2 * size, call.shift);
    const float* scale = call.other ? walk.spread_each(lines + 3 * size, call.scale) : slope;
    walk.for_each([&](const ColumnWalk::Run& run) {
      const int64_t at = walk.place_of(run);
      const NormCoefficients k{center + at, scale + at, shift + at, slope + at};
      FloatRun input(loops_, call.input);
      FloatRun other(loops_, call.other);
      FloatRun output(loops_, call.output);
      const float* x = input.read(run.offset, run.n);
      float* y = output.target(run.offset);
      if (call.other) {
        loops_.normalize_backward(k, x, other.read(run.offset, run.n), y, run.n);
      } else {
        loops_.normalize(k, x, nullptr, kernel::Activation::kNone, y, run.n);
      }
      output.commit(run.offset, run.n);
    });
  }

  void run(const kernel::StandardizePixels& call) override {
    const auto write = [&](const auto& batch) {
      context_.for_each_range(batch.pixels, kTileElements, [&](int64_t begin, int64_t end) {
        for (int64_t pixel = begin; pixel < end; ++pixel) batch.write(pixel);
      });
    };
    if (call.output.dtype == DType::kFloat32) return write(scalar::PixelStandardizer<float>(call));
    write(scalar::PixelStandardizer<BFloat16>(call));
  }

 private:
  // A loop with one input passes it twice.
  template <class Loop>
  void map(const View& output, const View& first, const View& second, const Loop& loop) {
    for_each_run(context_, {&output, &first, &second}, [&](const Run& run) {
      FloatRun result(loops_, output, run.stride[0]);
      FloatRun first_run(loops_, first, run.stride[1]);
      FloatRun second_run(loops_, second, run.stride[2]);
      const float* a = first_run.read(run.offset[1], run.n);
      const float* b = &second == &first ? a : second_run.read(run.offset[2], run.n);
      loop(a, b, result.target(run.offset[0]), run.n);
      result.commit(run.offset[0], run.n);
    });
  }

  void copy_run(const View& output, const View& input, const Run& run) const {
    visit_dtype(output.dtype, [&]<class To>(To) {
      visit_dtype(input.dtype, [&]<class From>(From) {
        To* to = output.as<To>() + run.offset[0];
        const From* from = input.as<From>() + run.offset[1];
        if (run.stride[0] == 1 && run.stride[1] == 1) {
          if constexpr (std::is_same_v<To, From>) {
            std::memmove(to, from, run.n * sizeof(To));
            return;
          } else if constexpr (std::is_same_v<To, float> && std::is_same_v<From, BFloat16>) {
            return loops_.widen(from, to, run.n);
          } else if constexpr (std::is_same_v<To, BFloat16> && std::is_same_v<From, float>) {
            return loops_.narrow(from, to, run.n);
          }
        }
        const auto [n, to_stride, from_stride] = std::array{run.n, run.stride[0], run.stride[1]};
        for (int64_t i = 0; i < n; ++i) to[i * to_stride] = convert<To>(from[i * from_stride]);
      });
    });
  }
};

}  // namespace

std::unique_ptr<kernel::ElementwiseKernels> make_elementwise(const SharedContext& context) {
  return std::make_unique<Elementwise>(context);
}

}  // namespace coppice::cpu
