#include "tests/autograd/exact_numbers.h"

#include <cmath>

#include "autograd/ops/ops.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

std::vector<int64_t> integers(const Variable& x) {
  EXPECT_EQ(x.dtype(), DType::kInt64);
  return x.value().to_vector<int64_t>();
}

void expect_exact_int64(Runtime& runtime, int64_t big) {
  SCOPED_TRACE(big);
  const Tensor x = Tensor::from<int64_t>(runtime, {2}, {big, -big});
  EXPECT_THAT(integers(abs(x)), ElementsAre(big, big));
  EXPECT_THAT(integers(relu(x)), ElementsAre(big, 0));
  EXPECT_THAT(integers(pow(x, 0)), ElementsAre(1, 1));
  EXPECT_THAT(integers(pow(x, 1)), ElementsAre(big, -big));
  EXPECT_THAT(integers(x - big), ElementsAre(0, -2 * big));
  EXPECT_THAT(integers(x * 0 + -big), ElementsAre(-big, -big));
  EXPECT_THAT(integers(clamp(x, 2 - big, big - 2)), ElementsAre(big - 2, 2 - big));
  EXPECT_THAT(integers(where(equal(x, big), big, 0)), ElementsAre(big, 0));
  EXPECT_THAT(integers(sum(abs(x))), ElementsAre(2 * big));
  EXPECT_THAT(integers(max(x)), ElementsAre(big));

  const Tensor neighbours = Tensor::from<int64_t>(runtime, {2}, {big - 1, big});
  EXPECT_THAT(integers(argmax(neighbours)), ElementsAre(1));
  EXPECT_EQ(mse_loss(neighbours, abs(x)).item(), 0.5);
}

// Their results are fp32, but depend on differences that fp32 operands would lose.
void expect_exact_differences(Runtime& runtime) {
  const Tensor x = Tensor::from<int64_t>(runtime, {1, 2}, {16777216, 16777217});
  EXPECT_EQ(variance(x).item(), 0.5);
  EXPECT_EQ(mean(Tensor::from<int64_t>(runtime, {2}, {16777217, -16777216})).item(), 0.5);
  EXPECT_NEAR(max(softmax(x)).item(), 1 / (1 + std::exp(-1.0)), 1e-7);
  EXPECT_THAT(integers(label_rank(x, Tensor::from<int64_t>(runtime, {1}, {1}))), ElementsAre(0));
}

void expect_exact_fp64(Runtime& runtime) {
  const double v = 1 + 1e-12;
  const Tensor x = Tensor::from<double>(runtime, {1, 1}, {v});
  const std::vector<std::pair<Variable, double>> cases = {
      {abs(-x), v},
      {relu(x), v},
      {leaky_relu(-x, 0.1), -v * 0.1},
      {pow(x, 3), v * v * v},
      {pow(x + 1, 0.1), std::pow(v + 1, 0.1)},
      {sqrt(x), std::sqrt(v)},
      {exp(x), std::exp(v)},
      {log(x), std::log(v)},
      {tanh(x), std::tanh(v)},
      {sigmoid(x), 1 / (1 + std::exp(-v))},
      {gelu(x), v * std::erfc(-v / std::sqrt(2.0)) / 2},
      {x * 0.1 + 0.1, v * 0.1 + 0.1},
      {0.1 / x, 0.1 / v},
      {minimum(x, 0.1), 0.1},
      {mean(x), v},
      {matmul(x, x), v * v},
      {mse_loss(x, x * 0), v * v}};
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_NEAR(cases[i].first.item(), cases[i].second, 1e-15) << "case " << i;
  }
}

}  // namespace

void expect_exact_numbers(Runtime& runtime) {
  expect_exact_int64(runtime, (int64_t{1} << 24) + 1);
  expect_exact_int64(runtime, (int64_t{1} << 60) + 1);
  expect_exact_differences(runtime);
  expect_exact_fp64(runtime);

  const Tensor x = Tensor::from<int64_t>(runtime, {2}, {-3, 2});
  EXPECT_THAT(integers(pow(x, 39)), ElementsAre(-4052555153018976267, int64_t{1} << 39));
  EXPECT_EQ(pow(x, 2.0).dtype(), DType::kFloat32);
  EXPECT_EQ(max(pow(x, -1)).item(), 0.5);
}

}  // namespace coppice::test
