// Layers have their names in graphs, in errors and on timelines.

#include <algorithm>

#include "autograd/record_op.h"
#include "nn/blocks.h"
#include "nn/flops.h"
#include "nn/models/models.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/trace.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;
using ::testing::Pair;
using ::testing::StartsWith;
using Source = Graph::Value::Source;

struct Calls : Module {
  explicit Calls(Forward function) : call(std::move(function)) {}
  Variable forward(const Variable& x) override { return call(x); }

  Forward call;
};

class LayerNames : public ::testing::Test {
 protected:
  // A model whose layer "outer.0" calls `function`.
  std::unique_ptr<Sequential> nested(const Module::Forward& function) {
    auto model = std::make_unique<Sequential>();
    model->append_as<Sequential>("outer").append<Calls>(function);
    model->initialize(runtime_, 0);
    return model;
  }

  Runtime runtime_{cpu_device()};
  Tensor images_ = random_tensor(runtime_, {2, 3, 8, 8}, 1);
};

TEST_F(LayerNames, AGraphPrintsItsModulesParametersAndBuffers) {
  Sequential model;
  model.append<Conv2d>(3, 4, 3, Conv2dOptions{.stride = {2, 1}, .padding = 1, .bias = false});
  model.append<BatchNorm2d>(4);
  model.append<Dropout>();
  model.append<GlobalAvgPool2d>();
  model.append_as<Linear>("fc", 4, 5);
  model.initialize(runtime_, 0);
  model.eval();
  const NoGrad no_grad(runtime_);
  EXPECT_EQ(
      to_string(trace_graph(model, images_)),
      "%0: fp32 [2, 3, 8, 8] = input\n"
      "%9: fp32 [2, 4, 4, 8] = conv2d(%0, 0.weight, dilation=[1, 1], groups=1, padding=[1, 1], "
      "stride=[2, 1])  # 0\n"
      "%10: fp32 [2, 4, 4, 8] = batch_norm(%9, 1.weight, 1.bias, 1.running_mean, 1.running_var, "
      "epsilon=1e-05, momentum=0.1, relu=false, training=false)  # 1\n"
      "%11: fp32 [2, 4] = global_avg_pool2d(%10)  # 3\n"
      "%12: fp32 [2, 5] = linear(%11, fc.weight, fc.bias)  # fc\n"
      "return %12\n");
}

TEST_F(LayerNames, AResNetsGraphIsWholeInAnyMode) {
  const auto model = resnet20({3, 8, 8, 10});
  model->initialize(runtime_, 0);
  const Graph graph = trace_graph(*model, images_);
  // 19 convolutions and 2 shortcuts, each with its norm, and then the pooling and the head.
  ASSERT_EQ(graph.ops.size(), 2 * 21 + 2U);
  EXPECT_EQ(std::ranges::count(graph.values, Source::kConstant, &Graph::Value::source), 0);
  const auto op = [&](const std::string& module) {
    return *std::ranges::find(graph.ops, module, &Graph::Op::module);
  };
  EXPECT_EQ(op("layer2.0.conv1").attribute<Shape>("stride"), Shape({2, 2}));
  EXPECT_EQ(op("layer1.1.bn2").inputs[5], op("layer1.0.bn2").output);
  EXPECT_EQ(op("layer2.0.bn2").inputs[5], op("layer2.0.downsample.1").output);
  const Graph::Value& statistics = graph.values[op("layer3.2.bn1").inputs[4]];
  EXPECT_EQ(statistics.source, Source::kBuffer);
  EXPECT_EQ(statistics.name, "layer3.2.bn1.running_var");

  // A pruned weight that has been written to reaches its op as a masked copy.
  const Parameter weight = model->parameters()[0];
  weight.set_mask((weight > 0).value());
  weight.value().fill(1);
  checkpoint_blocks(*model);
  EXPECT_EQ(to_string(trace_graph(*model, images_)), to_string(graph));
  const NoGrad no_grad(runtime_);
  EXPECT_EQ(to_string(trace_graph(*model, images_)), to_string(graph));
}

TEST_F(LayerNames, ATransformersGraphHasNoUnknownOpOrConstant) {
  const auto model = vit({3, 8, 8, 10}, {4, 1, 2, 8, 16});
  model->initialize(runtime_, 0);
  const Graph graph = trace_graph(*model, images_);
  EXPECT_EQ(std::ranges::count(graph.ops, OpKind::kUnknown, &Graph::Op::kind), 0) << graph;
  EXPECT_EQ(std::ranges::count(graph.values, Source::kConstant, &Graph::Value::source), 0) << graph;
  const auto attends = std::ranges::find(graph.ops, OpKind::kSelfAttention, &Graph::Op::kind);
  EXPECT_EQ(attends->module, "encoder.layers.encoder_layer_0.self_attention");
}

TEST_F(LayerNames, WeightUsesCountEachCallThatReachesTheOutput) {
  struct Model : Module {
    Variable forward(const Variable& x) override {
      unused(x);
      return matmul(twice(twice(x)), reshape(matrix, {4, 2}));
    }

    Linear& unused = add<Linear>("unused", 4, 4);
    Linear& twice = add<Linear>("twice", 4, 4);
    Parameter matrix = add_parameter("matrix", {{4, 2}, Initializer::constant(0), Prunable::kYes});
  } model;
  EXPECT_THAT(weight_uses(runtime_, model, {1, 5, 4}),
              ElementsAre(Pair("matrix", 5), Pair("twice.weight", 10)));
}

TEST_F(LayerNames, AShapeErrorStartsWithTheInnermostLayerOnce) {
  Sequential model;
  auto& stage = model.append_as<Sequential>("layer2");
  stage.append<Conv2d>(3, 4, 1);
  stage.append<Conv2d>(5, 4, 1);
  model.initialize(runtime_, 0);
  const std::string expected =
      "layer2.1: conv2d: input [2, 4, 8, 8] does not fit weight [4, 5, 1, 1]: it needs 5 channels";
  EXPECT_EQ(error_of([&] { model(images_); }), expected);
  EXPECT_EQ(error_of([&] { trace_graph(model, images_); }), expected);
  EXPECT_THAT(error_of([&] { matmul(images_, select(images_, 3, 0)); }), StartsWith("matmul: "));
}

TEST_F(LayerNames, AFusedNormNamesItself) {
  Sequential model;
  auto& norm = model.append_as<BatchNorm2d>("bn1", 4);
  model.initialize(runtime_, 0);
  EXPECT_THAT(error_of([&] { norm.forward(images_, {.relu = true}); }),
              StartsWith("bn1: batch_norm: "));
}

TEST_F(LayerNames, AnErrorKeepsItsType) {
  const auto refusing = nested([](const Variable&) -> Variable { refuse_input("bad"); });
  EXPECT_EQ(input_error_of([&] { (*refusing)(images_); }), "outer.0: bad");
  struct Own : Error {
    using Error::Error;
  };
  const auto throwing = nested([](const Variable&) -> Variable { throw Own("own"); });
  EXPECT_THROW((*throwing)(images_), Own);
}

TEST_F(LayerNames, BackwardNamesALayerThatIsGone) {
  const auto careless = [](const Variable& x) {
    return record_op("careless", sum(x.detach()).value(), {x}, {},
                     [](Backward& pass) { pass.set(0, pass.grad()); });
  };
  const Variable loss = (*nested(careless))(Variable::leaf(images_));
  EXPECT_THAT(error_of([&] { loss.backward(); }), StartsWith("outer.0: careless: gave a gradient"));
}

TEST_F(LayerNames, ATimelineHasEachLayerInForwardAndBackward) {
  const auto model = nested([](const Variable& x) { return exp(x); });
  const Variable x = Variable::leaf(images_);
  const auto step = [&] { sum((*model)(x)).backward(); };
  step();
  for (const bool captures : {false, true}) {
    Trace::of(runtime_).start(runtime_);
    captures ? CapturedStep(runtime_, step).replay() : step();
    std::vector<std::string> names;  // In the order in which they ended.
    for (const Span& span : Trace::of(runtime_).stop(runtime_)) {
      if (span.label.track == "layer" || span.label.name == "UnaryBackward") {
        names.push_back(span.label.name);
      }
    }
    EXPECT_THAT(names, ElementsAre("outer.0", "outer", "UnaryBackward", "outer.0"));
  }
}

}  // namespace
}  // namespace coppice::nn
