#include <algorithm>
#include <limits>

#include "tensor/conformance/cases.h"

namespace coppice::conformance {
namespace {

struct Problem {
  kernel::PoolGeometry geometry;
  Shape input;
  Shape output;
};

Problem odd_problem(Trial& trial) {
  Problem pool{{}, {trial.between(1, 3), trial.awkward_size(), 0, 0}};
  auto& [window, stride, padding] = pool.geometry;
  for (const int axis : {0, 1}) {
    window[axis] = trial.between(1, 4);
    stride[axis] = trial.between(1, 3);
    padding[axis] = trial.between(0, window[axis] / 2);
    pool.input[2 + axis] =
        std::max<int64_t>(window[axis] - 2 * padding[axis], 1) + trial.between(0, 5);
  }
  return pool;
}

Problem draw_problem(Trial& trial) {
  const kernel::PoolGeometry stem{{3, 3}, {2, 2}, {1, 1}};
  const kernel::PoolGeometry global{{7, 7}, {1, 1}};
  const kernel::PoolGeometry halving{{2, 2}, {2, 2}};
  const kernel::PoolGeometry widest{{16, 16}, {5, 8}, {2, 0}};
  Problem pool = odd_problem(trial);
  if (trial.is_large()) {
    pool = trial.in_turn<Problem>({{stem, {3, 64, 27, 28}}, {global, {2, 2048, 7, 7}}});
  } else if (trial.variant() == 1) {
    const int64_t channels = pool.input[1];
    pool = trial.in_turn<Problem>({{stem, {2, channels, 8, 7}},
                                   {halving, {3, channels, 6, 7}},
                                   {widest, {1, std::min<int64_t>(channels, 17), 17, 24}}});
  }
  if (trial.is_empty()) pool.input[0] = 0;
  const auto& [window, stride, padding] = pool.geometry;
  trial.note("window {}x{} stride {}x{} padding {}x{}", window[0], window[1], stride[0], stride[1],
             padding[0], padding[1]);
  pool.output = {pool.input[0], pool.input[1]};
  for (const int axis : {0, 1}) {
    pool.output.push_back((pool.input[2 + axis] + 2 * padding[axis] - window[axis]) / stride[axis] +
                          1);
  }
  return pool;
}

void max_pool(Trial& trial) {
  const Problem pool = draw_problem(trial);
  Draw draw = trial.flag(0) ? trial.ties() : trial.ordinary();
  if (trial.flag(1)) draw = trial.with_specials(draw, 3);
  // Even where everything else is as low as can be, padding must not win.
  if (trial.one_in(8)) draw = [](int64_t) { return -std::numeric_limits<double>::infinity(); };
  trial.launch(kernel::MaxPool{pool.geometry, trial.input(image(pool.input), draw),
                               trial.output(image(pool.output), within_roundings(0)),
                               trial.output(image(pool.output, DType::kUInt8), exactly())});
}

// A place along one axis of the window of output `at` that is not padding.
int64_t any_place(Trial& trial, const Problem& pool, int axis, int64_t at) {
  const int64_t start = at * pool.geometry.stride[axis] - pool.geometry.padding[axis];
  return trial.between(std::max<int64_t>(-start, 0),
                       std::min(pool.geometry.window[axis], pool.input[2 + axis] - start) - 1);
}

void max_pool_backward(Trial& trial) {
  const Problem pool = draw_problem(trial);
  const Operand& grad_output = trial.input(image(pool.output));
  const Operand& winner = trial.input(image(pool.output, DType::kUInt8), [&](int64_t index) {
    const int64_t row = any_place(trial, pool, 0, index / pool.output[3] % pool.output[2]);
    const int64_t column = any_place(trial, pool, 1, index % pool.output[3]);
    return static_cast<double>(row * pool.geometry.window[1] + column);
  });
  trial.launch(kernel::MaxPoolBackward{pool.geometry, grad_output, winner,
                                       trial.output(image(pool.input), sum_of_terms())});
}

void average_pool(Trial& trial) {
  const Problem pool = draw_problem(trial);
  trial.launch(kernel::AveragePool{pool.geometry, trial.input(image(pool.input)),
                                   trial.output(image(pool.output), sum_of_terms())});
}

void average_pool_backward(Trial& trial) {
  const Problem pool = draw_problem(trial);
  trial.launch(kernel::AveragePoolBackward{pool.geometry, trial.input(image(pool.output)),
                                           trial.output(image(pool.input), sum_of_terms())});
}

}  // namespace

std::vector<Case> pooling_cases() {
  return {
      {"MaxPool", floating(), max_pool, 2},
      {"MaxPoolBackward", floating(), max_pool_backward, 2},
      {"AveragePool", floating(), average_pool, 2},
      {"AveragePoolBackward", floating(), average_pool_backward, 2},
  };
}

}  // namespace coppice::conformance
