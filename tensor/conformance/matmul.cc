#include "tensor/conformance/cases.h"

namespace coppice::conformance {
namespace {

Spec matrices(Trial& trial, int64_t batch, int64_t rows, int64_t columns, bool transposed) {
  const auto apart = trial.any_of<int64_t>({rows * columns, rows * columns, rows * columns + 3, 0});
  return {.shape = {batch, rows, columns},
          .strides = transposed ? Strides{apart, 1, rows} : Strides{apart, columns, 1}};
}

void matmul(Trial& trial) {
  Shape sizes = {trial.flag(3) ? trial.between(2, 5) : 1, trial.awkward_size(),
                 trial.awkward_size(), trial.awkward_size()};
  if (trial.is_large()) {
    sizes = trial.in_turn<Shape>({{1, 301, 263, 130}, {1, 10, 64, 5003}, {70, 33, 40, 17}});
  }
  if (trial.is_empty()) sizes[trial.in_turn({0, 1, 2, 3})] = 0;
  const int64_t batch = sizes[0];
  const int64_t m = sizes[1];
  const int64_t n = sizes[2];
  const int64_t k = sizes[3];
  const Operand& a = trial.input(matrices(trial, batch, m, k, trial.flag(0)));
  const Operand& b = trial.input(matrices(trial, batch, k, n, trial.flag(1)));
  const bool widened = trial.is_large() ? trial.flag(0) : trial.flag(2);
  const Operand& output =
      trial.output({{batch, m, n}, widened ? trial.accumulator() : trial.dtype()}, sum_of_terms());
  trial.launch(kernel::Matmul{a, b, output});
}

// The three products of a linear layer with weights [out, in].
void pruned_matmul(Trial& trial) {
  const int64_t rows = trial.is_empty() ? 0 : trial.any_of<int64_t>({57, 64, 120});
  const int64_t in = trial.between(40, 150);
  const int64_t out = trial.between(30, 70);
  const auto matrix = [](int64_t height, int64_t width, bool transposed = false) {
    return Spec{.shape = {1, height, width},
                .strides = transposed ? Strides{0, 1, height} : Strides{0, width, 1}};
  };
  const int pass = trial.in_turn({0, 1, 2});
  const Pruning pruning(trial, pass == 0 ? matrix(in, out, true) : matrix(out, in), true);
  if (pass == 2) {
    trial.launch(kernel::Matmul{.a = trial.input(matrix(out, rows, true)),
                                .b = trial.input(matrix(rows, in)),
                                .output = trial.output({{1, out, in}, trial.accumulator()},
                                                       pruning.for_gradient(sum_of_terms())),
                                .output_mask = pruning.mask()});
    return;
  }
  const DType dtype = trial.flag(0) ? trial.accumulator() : trial.dtype();
  trial.launch(kernel::Matmul{
      .a = trial.input(matrix(rows, pass == 0 ? in : out)),
      .b = pruning.weights(),
      .output = trial.output({{1, rows, pass == 0 ? out : in}, dtype}, sum_of_terms()),
      .b_mask = pruning.mask()});
}

}  // namespace

std::vector<Case> matmul_cases() {
  return {{"Matmul", floating(), matmul, 2, 3}, {"PrunedMatmul", floating(), pruned_matmul, 1, 0}};
}

}  // namespace coppice::conformance
