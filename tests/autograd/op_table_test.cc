// Puts every case of op_cases.cc through the same checks. It is built twice: the tuned back end is
// the CPU's, or with COPPICE_ON_STAND_IN, CUDA's.

#include <algorithm>
#include <numeric>

#include "autograd/generator.h"
#include "autograd/ops/ops.h"
#include "base/text.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/reference/reference.h"
#include "tests/autograd/interpret.h"
#include "tests/autograd/op_cases.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"
#ifdef COPPICE_ON_STAND_IN
#include "tests/tensor/cuda/on_stand_in.h"
#endif

namespace coppice::test {
namespace {

#ifdef COPPICE_ON_STAND_IN
DeviceFactory tuned_device() { return cuda_device(); }
#else
DeviceFactory tuned_device() { return cpu_device(); }
#endif

using Kind = OpInput::Kind;
using Tensors = std::vector<Tensor>;
using Arrangement = Tensor (*)(const Tensor&);

Tensor row_major(const Tensor& tensor) { return tensor.contiguous(); }

Tensor channels_last(const Tensor& tensor) { return tensor.contiguous(Layout::kChannelsLast); }

Tensor column_major(const Tensor& tensor) {
  Shape reversed;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) reversed.push_back(axis);
  return tensor.permute(reversed).contiguous().permute(reversed);
}

// The gaps hold a value that would spoil any result.
Tensor with_gaps(const Tensor& tensor) {
  Shape shape = tensor.shape();
  shape.push_back(2);
  Tensor view = Tensor::full(tensor.runtime(), shape, 1e6, {tensor.dtype()}).select(-1, 1);
  view.copy_from(tensor);
  return view;
}

constexpr Arrangement kArrangements[] = {row_major, channels_last, column_major, with_gaps};

struct Outcome {
  Tensor result;
  Tensors grads;  // Undefined for an input that none reached.
};

class OpTable : public ::testing::TestWithParam<OpCase> {
 protected:
  static Tensors make_inputs(Runtime& runtime, DType dtype, int64_t batch = 3) {
    Tensors inputs;
    for (const OpInput& input : GetParam().inputs) {
      Shape shape;
      for (const int64_t size : input.shape) shape.push_back(size == kBatch ? batch : size);
      const std::string name = fmt::format("{}{}", GetParam().name, inputs.size());
      inputs.push_back(input.kind == Kind::kIndices
                           ? hashed_indices(runtime, name, shape, input.bound)
                           : hashed(runtime, name, shape, dtype));
    }
    return inputs;
  }

  static bool is_differentiable(size_t input) {
    return GetParam().inputs[input].kind == Kind::kDifferentiable;
  }

  static Tensor forward(const Tensors& inputs) {
    return GetParam().run({inputs.begin(), inputs.end()}).value();
  }

  static Tensor seed_for(const Tensors& inputs) {
    const Tensor result = forward(inputs);
    return hashed(result.runtime(), "seed", result.shape(), result.dtype());
  }

  // Every input is a leaf, or only number `only`.
  static Outcome differentiate(const Tensors& inputs, const Tensor& seed,
                               Arrangement arrange = row_major, int only = -1) {
    std::vector<Variable> operands;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const bool is_leaf = is_differentiable(i) && (only < 0 || only == i);
      operands.push_back(is_leaf ? Variable::leaf(arrange(inputs[i])) : arrange(inputs[i]));
    }
    const Variable result = GetParam().run(operands);
    if (result.requires_grad()) result.backward(arrange(seed));
    Outcome outcome{result.value()};
    for (const Variable& operand : operands) {
      const Tensor grad = operand.requires_grad() ? operand.grad() : Tensor();
      outcome.grads.push_back(grad);
    }
    return outcome;
  }

  // The gradient of dot(result, seed), by central differences.
  static Tensor numeric_gradient(Tensors inputs, size_t input, const Tensor& seed) {
    constexpr double kStep = 1e-6;
    const Shape shape = inputs[input].shape();
    const std::vector<double> weights = seed.to_vector<double>();
    const std::vector<double> origin = inputs[input].to_vector<double>();
    const auto loss_at = [&](size_t element, double shift) {
      std::vector<double> values = origin;
      values[element] += shift;
      inputs[input] = Tensor::from(seed.runtime(), shape, values);
      const std::vector<double> result = forward(inputs).to_vector<double>();
      return std::inner_product(result.begin(), result.end(), weights.begin(), 0.0);
    };
    std::vector<double> slopes(origin.size());
    for (size_t i = 0; i < slopes.size(); ++i) {
      slopes[i] = (loss_at(i, kStep) - loss_at(i, -kStep)) / (2 * kStep);
    }
    return Tensor::from(seed.runtime(), shape, slopes);
  }

  // No gradient is the same as one of zeros.
  static Tensor or_zeros(const Tensor& grad, const Tensor& input) {
    return grad.is_defined() ? grad : Tensor::zeros(input.runtime(), input.shape());
  }

  static void expect_same(const Outcome& actual, const Outcome& expected, double tolerance) {
    EXPECT_TRUE(is_close(actual.result, expected.result, tolerance));
    for (size_t i = 0; i < expected.grads.size(); ++i) {
      ASSERT_EQ(actual.grads[i].is_defined(), expected.grads[i].is_defined());
      if (!expected.grads[i].is_defined()) continue;
      EXPECT_TRUE(is_close(actual.grads[i], expected.grads[i], tolerance)) << "input " << i;
    }
  }

  static void expect_pytorch_result(const Outcome& actual, double tolerance) {
    if (!GetParam().has_pytorch_result) return;
    Runtime& runtime = actual.result.runtime();
    const NamedTensors fixture = load_fixture(runtime, "ops");
    EXPECT_TRUE(is_close(actual.result, fixture.at(GetParam().name), tolerance));
    const auto slopes = fixture.at(GetParam().name + ".slopes").to_vector<double>();
    for (size_t i = 0; i < slopes.size(); ++i) {
      const Tensor grad =
          actual.grads[i].is_defined() ? actual.grads[i] : Tensor::zeros(runtime, {});
      const Variable terms = grad * hashed(runtime, "projection", grad.shape(), DType::kFloat64);
      EXPECT_NEAR(sum(terms).item(), slopes[i], tolerance * sum(abs(terms)).item())
          << "input " << i;
    }
  }

#ifdef COPPICE_ON_STAND_IN
  void TearDown() override { EXPECT_THAT(stand_in::TakeViolations(), ::testing::IsEmpty()); }
#endif

  Runtime reference_{reference_device()};
  Runtime tuned_{tuned_device()};
};

TEST_P(OpTable, MatchesPyTorchAndFiniteDifferencesWithAnyStrides) {
  const Tensors inputs = make_inputs(reference_, DType::kFloat64);
  const Tensor seed = seed_for(inputs);
  const Outcome plain = differentiate(inputs, seed);
  expect_pytorch_result(plain, 1e-13);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!is_differentiable(i)) continue;
    const Tensor expected = numeric_gradient(inputs, i, seed);
    EXPECT_TRUE(is_close(or_zeros(plain.grads[i], inputs[i]), expected, 1e-7)) << "input " << i;
    // An op saves less when its other inputs are constants.
    const Tensor alone = differentiate(inputs, seed, row_major, i).grads[i];
    EXPECT_TRUE(is_close(or_zeros(alone, inputs[i]), expected, 1e-7)) << "only input " << i;
  }
  for (const Arrangement arrange : kArrangements) {
    expect_same(differentiate(inputs, seed, arrange), plain, 1e-13);
  }
}

TEST_P(OpTable, AgreesInFp32OnTheTunedBackEnd) {
  const Tensors exact = make_inputs(reference_, DType::kFloat64);
  const Outcome expected = differentiate(exact, seed_for(exact));
  const Tensors inputs = make_inputs(tuned_, DType::kFloat32);
  for (const Arrangement arrange : kArrangements) {
    expect_same(differentiate(inputs, seed_for(inputs), arrange), expected, 1e-5);
  }
  expect_pytorch_result(differentiate(inputs, seed_for(inputs)), 1e-5);
}

TEST_P(OpTable, AgreesInBf16OnTheTunedBackEnd) {
  const Tensors inputs = make_inputs(tuned_, DType::kBFloat16);
  const Tensor seed = seed_for(inputs);
  // From the same rounded inputs, so that both runs fall on the same side of any kink.
  Tensors wide;
  for (const Tensor& input : inputs) {
    wide.push_back(is_floating(input.dtype()) ? input.to(DType::kFloat32) : input);
  }
  expect_same(differentiate(inputs, seed), differentiate(wide, seed), 0x1p-6);
}

TEST_P(OpTable, AcceptsAnEmptyBatch) {
  for (Runtime* runtime : {&reference_, &tuned_}) {
    const Tensors inputs = make_inputs(*runtime, DType::kFloat32, 0);
    const Outcome outcome = differentiate(inputs, seed_for(inputs));
    EXPECT_EQ(outcome.result.rank(), forward(make_inputs(*runtime, DType::kFloat32)).rank());
    if (std::ranges::all_of(inputs, &Tensor::count)) continue;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!outcome.grads[i].is_defined()) continue;
      EXPECT_TRUE(is_close(outcome.grads[i], Tensor::zeros(*runtime, inputs[i].shape()), 0));
    }
  }
}

TEST_P(OpTable, ReplaysFromACapturedStep) {
  const Tensors inputs = make_inputs(tuned_, DType::kFloat32);
  const Tensor seed = seed_for(inputs);
  const Outcome eager = differentiate(inputs, seed);
  Outcome replayed;
  CapturedStep step(tuned_, [&] { replayed = differentiate(inputs, seed); });
  step.replay();
  expect_same(replayed, eager, 0);
  replayed = {};
}

// So the graph holds all that an exporter needs.
TEST_P(OpTable, RunsAgainFromItsTracedGraph) {
  const Tensors tensors = make_inputs(reference_, DType::kFloat64);
  std::vector<Variable> inputs;
  for (int i = 0; i < std::ssize(tensors); ++i) {
    inputs.push_back(is_differentiable(i) ? Variable::leaf(tensors[i]) : tensors[i]);
  }
  const auto run = [](const std::vector<Variable>& x) { return std::vector{GetParam().run(x)}; };
  const Graph graph = trace_graph(run, inputs);
  const NoGrad no_grad(reference_);
  EXPECT_EQ(to_string(trace_graph(run, inputs)), to_string(graph));

  // Other inputs, so that nothing can have been taken for a constant.
  Tensors others;
  for (const Tensor& tensor : tensors) {
    others.push_back(is_floating(tensor.dtype()) ? (tensor * -0.5).value() : tensor);
  }
  const Tensor expected = forward(others);
  reference_.state<RandomState>().restart_draws();
  EXPECT_TRUE(is_close(interpret(graph, {others.begin(), others.end()}).value(), expected, 0))
      << graph;
}

INSTANTIATE_TEST_SUITE_P(Every, OpTable, ::testing::ValuesIn(op_cases()),
                         [](const auto& entry) { return entry.param.name; });

}  // namespace
}  // namespace coppice::test
