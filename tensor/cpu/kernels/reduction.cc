#include <cmath>
#include <limits>
#include <numeric>

#include "tensor/cpu/kernels/column_walk.h"
#include "tensor/cpu/kernels/families.h"
#include "tensor/cpu/kernels/floats.h"

namespace coppice::cpu {
namespace {

// Like the loops of the plain softmax, but with the C library's exp().
void log_softmax(const float* x, float* y, int64_t n) {
  float largest = -std::numeric_limits<float>::infinity();
  for (int64_t i = 0; i < n; ++i) largest = std::max(largest, x[i]);
  double sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += std::exp(x[i] - largest);
  const auto log_sum = static_cast<float>(std::log(sum));
  for (int64_t i = 0; i < n; ++i) y[i] = x[i] - largest - log_sum;
}

void log_softmax_backward(const float* dy, const float* y, float* dx, int64_t n) {
  const auto sum = static_cast<float>(std::accumulate(dy, dy + n, 0.0));
  for (int64_t i = 0; i < n; ++i) dx[i] = dy[i] - std::exp(y[i]) * sum;
}

class Reduction final : public Family<kernel::ReductionKernels> {
 public:
  using Family::Family;

  void run(const kernel::Sum& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const Shape& shape = call.input.shape;
    ColumnWalk(context_, shape[0], shape[1], shape[2])
        .sum(
            [&](const ColumnWalk::Run& run, float* sum, float*) {
              FloatRun x(loops_, call.input);
              loops_.accumulate(x.read(run.offset, run.n), 1, sum, run.n);
            },
            [&](int64_t index, double sum, double) {
              store_float(call.output, index, static_cast<float>(sum * call.scale));
            });
  }

  void run(const kernel::CenteredSums& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const Shape& shape = call.input.shape;
    const ColumnWalk walk(context_, shape[0], shape[1], shape[2]);
    const float* centers = walk.spread_each(
        context_.operand_scratch.get<float>(shape[0] * walk.line_length()), call.center);
    walk.sum(
        [&](const ColumnWalk::Run& run, float* sums, float* products) {
          FloatRun input(loops_, call.input);
          FloatRun factor(loops_, call.factor);
          const float* x = input.read(run.offset, run.n);
          const float* center = centers + walk.place_of(run);
          if (!call.factor) return loops_.accumulate_moments(x, center, sums, products, run.n);
          loops_.accumulate_norm_grads({.mean = center}, kernel::Activation::kNone,
                                       {.x = x, .dy = factor.read(run.offset, run.n), .n = run.n},
                                       sums, products);
        },
        [&](int64_t index, double sum, double product) {
          store_float(call.sums, index, static_cast<float>(sum));
          store_float(call.products, index, static_cast<float>(product));
        });
  }

  void run(const kernel::CumulativeSum& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const int64_t n = call.input.shape[1];
    const int64_t inner = call.input.shape[2];
    for_each_row(call.input.shape[0] * inner, n, [&](int64_t lane) {
      double sum = 0;
      for (int64_t i = 0; i < n; ++i) {
        const int64_t row = lane / inner * n + (call.reversed ? n - 1 - i : i);
        sum += load_float(call.input, row * inner + lane % inner);
        store_float(call.output, row * inner + lane % inner, static_cast<float>(sum));
      }
    });
  }

  void run(const kernel::Sort& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const int64_t n = call.input.shape[1];
    const int64_t k = call.index.shape[1];
    for_each_row(call.input.shape[0], n, [&](int64_t row) {
      const auto comes_first = [&](int64_t a, int64_t b) {
        const float earlier = load_float(call.input, row * n + std::min(a, b));
        const float later = load_float(call.input, row * n + std::max(a, b));
        return a != b && (a > b) == scalar::sorts_before(call.descending, later, earlier);
      };
      std::vector<int64_t> order(n);
      std::iota(order.begin(), order.end(), 0);
      std::nth_element(order.begin(), order.begin() + k, order.end(), comes_first);
      std::sort(order.begin(), order.begin() + k, comes_first);
      std::copy_n(order.begin(), k, call.index.as<int64_t>() + row * k);
    });
  }

  void run(const kernel::FindExtreme& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const int64_t n = call.input.shape[1];
    const int64_t inner = call.input.shape[2];
    for_each_row(call.index.count(), n, [&](int64_t output) {
      const int64_t start = output / inner * n * inner + output % inner;
      int64_t best_index = 0;
      float best = load_float(call.input, start);
      for (int64_t i = 1; i < n; ++i) {
        const float value = load_float(call.input, start + i * inner);
        if (!scalar::displaces(call.largest, value, best)) continue;
        best = value;
        best_index = i;
      }
      call.index.as<int64_t>()[output] = best_index;
    });
  }

  void run(const kernel::Softmax& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const auto forward = call.logarithm ? log_softmax : loops_.softmax;
    const int64_t n = call.input.shape[1] - call.padding;
    for_each_softmax_row(call.input, call.logarithm, [&](const FloatRows& floats, int64_t row) {
      float* result = floats.target(call.output, row);
      forward(floats.read(call.input, row), result, n);
      std::fill_n(result + n, call.padding, 0.0F);
      floats.commit(call.output, row);
    });
  }

  void run(const kernel::SoftmaxBackward& call) override {
    if (!is_tuned(call.output.dtype)) return context_.reference.run(call);
    const auto backward = call.logarithm ? log_softmax_backward : loops_.softmax_backward;
    for_each_softmax_row(call.output, call.logarithm, [&](const FloatRows& floats, int64_t row) {
      backward(floats.read(call.grad_output, row), floats.read(call.output, row, 1),
               floats.target(call.grad_input, row), call.output.shape[1]);
      floats.commit(call.grad_input, row);
    });
  }

  void run(const kernel::LabelRank& call) override {
    if (!is_tuned(call.scores.dtype)) return context_.reference.run(call);
    const int64_t classes = call.scores.shape[1];
    for_each_row(call.scores.shape[0], classes, [&](int64_t row) {
      const auto score = [&](int64_t i) { return load_float(call.scores, row * classes + i); };
      const int64_t label = call.labels.as<int64_t>()[row];
      const bool is_known = label >= 0 && label < classes;
      int64_t rank = 0;
      for (int64_t i = 0; i < classes; ++i) {
        rank += !is_known || scalar::ranks_before(score(i), i, score(label), label) ? 1 : 0;
      }
      call.rank.as<int64_t>()[row] = rank;
    });
  }

 private:
  template <class Body>
  void for_each_softmax_row(const View& rows, bool logarithm, const Body& body) {
    for_each_float_row(context_, rows, divide_up(rows_per_tile(rows), logarithm ? 8 : 1), body);
  }

  template <class Body>
  void for_each_row(int64_t rows, int64_t row_length, const Body& body) {
    const int64_t tile_rows = kTileElements / 8 / std::max<int64_t>(row_length, 1);
    context_.for_each_range(rows, tile_rows, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) body(row);
    });
  }
};

}  // namespace

std::unique_ptr<kernel::ReductionKernels> make_reduction(const SharedContext& context) {
  return std::make_unique<Reduction>(context);
}

}  // namespace coppice::cpu
