#include "autograd/graph.h"

#include "autograd/checkpoint.h"
#include "autograd/ops/ops.h"
#include "autograd/record_op.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/autograd/interpret.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

using In = const std::vector<Variable>&;

class Tracing : public ::testing::Test {
 protected:
  Graph trace(const std::function<Variable(const Variable&)>& function) {
    return trace_graph([&](In x) { return std::vector{function(x[0])}; }, {x_});
  }

  Runtime runtime_{cpu_device()};
  Variable x_ = Variable::leaf(random_tensor(runtime_, {2, 3}, 1));
};

TEST_F(Tracing, ListsEachOpAsItWasCalled) {
  const Tensor labels = Tensor::from<int64_t>(runtime_, {2}, {0, 2});
  const Graph graph = trace([&](const Variable& x) {
    return cross_entropy(0.5 - softmax(x) * x.detach(), labels, Reduction::kSum);
  });
  EXPECT_EQ(to_string(graph),
            "%0: fp32 [2, 3] = input\n"
            "%1: fp32 [2, 3] = softmax(%0, axis=1)\n"
            "%2: fp32 [2, 3] = multiply(%1, %0)\n"
            "%4: fp32 [2, 3] = subtract(0.5, %2)\n"
            "%5: int64 [2] = constant\n"
            "%6: fp32 [] = cross_entropy(%4, %5, label_smoothing=0, reduction=sum)\n"
            "return %6\n");
  EXPECT_TRUE(graph.values[5].constant.shares_memory_with(labels));
  EXPECT_THAT(error_of([&] { graph.ops[0].attribute<double>("axis"); }),
              HasSubstr("softmax: has no attribute 'axis' of that type"));
}

// The table of cases has only those that can be differentiated.
TEST_F(Tracing, RecordsOpsThatHaveNoGradient) {
  const auto function = [](const Variable& x) {
    const Variable counts =
        equal(x, 0) + not_equal(x, 1) * 2 + (x <= 0) * 4 + (0.5 > x) * 8 + (x >= -1) * 16;
    const Variable places = argmax(x, 1) + 3 * argmin(x, -1) + 9 * label_rank(x, argmin(x, 1));
    return cast(pow(counts, 2) + unsqueeze(places, 1), DType::kFloat64);
  };
  const Tensor other = random_tensor(runtime_, {2, 3}, 2);
  EXPECT_TRUE(is_close(interpret(trace(function), {other}).value(), function(other).value(), 0));
}

TEST_F(Tracing, ShowsAUsersOpAsUnknownUnderItsName) {
  const auto function = [](const Variable& x) {
    const Variable copied = record_op("copy", x.value().clone(), {x}, {}, [](Backward&) {});
    const Variable result = copied.detach() * copied.detach();
    return record_op("square", result.value(), {copied}, {}, [](Backward&) {});
  };
  const NoGrad no_grad(runtime_);
  const Graph graph = trace(function);
  EXPECT_EQ(to_string(graph),
            "%0: fp32 [2, 3] = input\n"
            "%1: fp32 [2, 3] = unknown::copy(%0)\n"
            "%2: fp32 [2, 3] = multiply(%1, %1)\n"
            "%3: fp32 [2, 3] = unknown::square(%1)\n"
            "return %3\n");
  EXPECT_EQ(graph.ops[0].computed_as, Graph::kNone);
  EXPECT_EQ(graph.ops[2].computed_as, 2);
}

TEST_F(Tracing, DoesNotTakeAViewOrAChangedTensorForAConstant) {
  const Graph graph = trace([](const Variable& x) {
    const Variable y = relu(x.value().transpose(0, 1));
    y.value().fill(1);
    return exp(y);
  });
  EXPECT_EQ(to_string(graph),
            "%0: fp32 [2, 3] = input\n"
            "%1: fp32 [3, 2] = unknown::view(%0)\n"
            "%2: fp32 [3, 2] = relu(%1)\n"
            "%3: fp32 [3, 2] = unknown::change_in_place(%2)\n"
            "%4: fp32 [3, 2] = exp(%3)\n"
            "return %4\n");
}

TEST_F(Tracing, KeepsNoActivationAndIsNotMisledByReusedMemory) {
  const NoGrad no_grad(runtime_);
  const int64_t before = runtime_.ledger().balance()[Purpose::kActivations];
  const Graph graph = trace([&](const Variable& x) {
    exp(x);
    EXPECT_EQ(runtime_.ledger().balance()[Purpose::kActivations], before);
    return x + Tensor::zeros(runtime_, {2, 3});
  });
  EXPECT_EQ(graph.values[graph.ops[1].inputs[1]].source, Graph::Value::Source::kConstant);
}

TEST_F(Tracing, LeavesOutBackwardAndChangesNoGradient) {
  const auto loss = [](const Variable& x) {
    return sum(checkpoint([](In inputs) { return inputs[0] * tanh(inputs[0]); }, {x}));
  };
  loss(x_).backward();
  const std::vector<float> expected = x_.grad().to_vector<float>();
  Variable later;
  x_.zero_grad();
  const Graph graph = trace([&](const Variable& x) {
    loss(x).backward();
    return later = loss(x);
  });
  EXPECT_EQ(graph.ops.size(), 6U);
  EXPECT_EQ(x_.grad().to_vector<float>(), expected);
  x_.zero_grad();
  later.backward();  // The checkpoint runs again, when the tracer is gone.
  EXPECT_EQ(x_.grad().to_vector<float>(), expected);
}

TEST_F(Tracing, GoesOnAfterAnOpFailsAndExplainsMisuse) {
  const Graph graph = trace([&](const Variable& x) {
    EXPECT_THAT(error_of([&] { matmul(x, x); }), HasSubstr("matmul: "));
    EXPECT_THAT(error_of([&] { trace(relu); }), HasSubstr("still running"));
    return relu(x);
  });
  ASSERT_EQ(graph.ops.size(), 1U);
  EXPECT_EQ(graph.ops[0].kind, OpKind::kRelu);
  const auto same = [](In x) { return x; };
  EXPECT_THAT(error_of([&] { trace_graph(same, {}); }), HasSubstr("no input"));
  EXPECT_THAT(error_of([&] { trace_graph(same, {x_, x_}); }), HasSubstr("Pass a clone()"));
  EXPECT_EQ(trace(relu).ops.size(), 1U);
}

}  // namespace
}  // namespace coppice::test
