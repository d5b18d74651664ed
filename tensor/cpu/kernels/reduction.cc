#include <cmath>
#include <limits>

#include "tensor/cpu/kernels/column_walk.h"
#include "tensor/cpu/kernels/families.h"
#include "tensor/cpu/kernels/floats.h"

namespace coppice::cpu {
namespace {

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
    const int64_t n = call.input.shape[1];
    if (!call.logarithm) {
      return for_each_float_row(context_, call.input, rows_per_tile(call.input),
                                [&](const FloatRows& floats, int64_t row) {
                                  loops_.softmax(floats.read(call.input, row),
                                                 floats.target(call.output, row), n);
                                  floats.commit(call.output, row);
                                });
    }
    for_each_row(call.input.shape[0], n, [&](int64_t row) {
      const auto x = [&](int64_t i) { return load_float(call.input, row * n + i); };
      float largest = -std::numeric_limits<float>::infinity();
      for (int64_t i = 0; i < n; ++i) largest = std::max(largest, x(i));
      double sum = 0;
      for (int64_t i = 0; i < n; ++i) sum += std::exp(x(i) - largest);
      const auto log_sum = static_cast<float>(std::log(sum));
      for (int64_t i = 0; i < n; ++i) {
        store_float(call.output, row * n + i, x(i) - largest - log_sum);
      }
    });
  }

  void run(const kernel::SoftmaxBackward& call) override {
    if (!is_tuned(call.output.dtype)) return context_.reference.run(call);
    const int64_t n = call.output.shape[1];
    if (!call.logarithm) {
      return for_each_float_row(context_, call.output, rows_per_tile(call.output),
                                [&](const FloatRows& floats, int64_t row) {
                                  loops_.softmax_backward(floats.read(call.grad_output, row),
                                                          floats.read(call.output, row, 1),
                                                          floats.target(call.grad_input, row), n);
                                  floats.commit(call.grad_input, row);
                                });
    }
    for_each_row(call.output.shape[0], n, [&](int64_t row) {
      const auto y = [&](int64_t i) { return load_float(call.output, row * n + i); };
      const auto dy = [&](int64_t i) { return load_float(call.grad_output, row * n + i); };
      double wide_sum = 0;
      for (int64_t i = 0; i < n; ++i) wide_sum += dy(i);
      const auto sum = static_cast<float>(wide_sum);
      for (int64_t i = 0; i < n; ++i) {
        store_float(call.grad_input, row * n + i, dy(i) - std::exp(y(i)) * sum);
      }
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
