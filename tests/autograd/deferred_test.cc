// Norms that wait for a convolution, and images that stay interleaved, must not show.

#include <cmath>
#include <functional>

#include "autograd/checkpoint.h"
#include "autograd/modes.h"
#include "autograd/node.h"
#include "autograd/ops/ops.h"
#include "base/text.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/interleaved.h"
#include "tests/support/support.h"

namespace coppice {
namespace {

using Values = std::vector<std::vector<double>>;

struct Recipe {
  int64_t batch = 16;
  int64_t width = 16;
  // Of each 3 x 3 layer in turn: a weight is kept if a normal value is above this.
  std::array<double, 3> thresholds = {1.7, 1.7, 1.7};
  DType dtype = DType::kFloat32;
};

// Two residual blocks, with each kind of layer that can apply a norm, and one that cannot.
class Net {
 public:
  Net(Runtime& runtime, const Recipe& recipe) : runtime_(runtime), recipe_(recipe) {
    const int64_t width = recipe.width;
    x = leaf({recipe.batch, width, 13, 10});
    for (const double threshold : recipe.thresholds) add_layer({width, width, 3, 3}, threshold);
    add_layer({width, 1, 3, 3}, -9);
    add_layer({2 * width, width, 1, 1}, 1);
    add_layer({2 * width, width, 1, 1}, 1);
  }

  // `look` sees every result on the way.
  Variable forward(const Variable& input) {
    const Variable first = layer(0, input, {}, {.relu = true});
    const Variable block = layer(1, first, {}, {.residual = input, .relu = true});
    lanes = lanes_of(block.value());
    const Variable strided = layer(2, block, {.stride = 2}, {.relu6 = true});
    const Variable depthwise = layer(3, strided, {.groups = recipe_.width}, {});
    const Variable shortcut = layer(4, block, {.stride = 2}, {.hardswish = true});
    return layer(5, depthwise, {}, {.residual = shortcut, .relu6 = true});
  }

  Variable train(bool checkpoints = false) {
    for (const Variable& each : leaves) each.zero_grad();
    const auto run = [this](const std::vector<Variable>& inputs) { return forward(inputs[0]); };
    const Variable y = checkpoints ? checkpoint(run, {x}) : forward(x);
    sum(y * y).backward();
    return y;
  }

  Values results(const Variable& y) const {
    Values all = {y.value().to_vector<double>()};
    for (const Variable& each : leaves) {
      const Tensor& mask = leaf_of(each).mask;
      const bool is_masked = mask.is_defined() && !leaf_of(each).wants_dense_grad;
      all.push_back(
          (is_masked ? where(mask, each.grad(), 0).value() : each.grad()).to_vector<double>());
    }
    return all;
  }

  static Leaf& leaf_of(const Variable& variable) { return static_cast<Leaf&>(*Node::of(variable)); }

  Variable x;
  std::vector<Variable> leaves;  // x, and each layer's weight, scale and shift.
  std::function<void(const Variable&)> look = [](const Variable&) {};
  int64_t lanes = 0;

 private:
  Tensor noise(const Shape& shape) {
    const Layout layout = shape.rank() == 4 ? Layout::kChannelsLast : Layout::kRowMajor;
    return test::random_tensor(runtime_, shape, ++seed_, {.layout = layout}).to(recipe_.dtype);
  }
  Variable leaf(const Shape& shape) { return leaves.emplace_back(Variable::leaf(noise(shape))); }

  void add_layer(const Shape& shape, double threshold) {
    const Variable weight = leaf(shape);
    const Tensor mask = (Variable(noise(shape)) > threshold).value();
    weight.value().copy_from(where(mask, weight.detach(), 0).value());
    leaf_of(weight).mask = mask;
    leaf({shape[0]});
    leaf({shape[0]});
  }

  Variable layer(int index, const Variable& input, ConvOptions options, const NormFusion& fusion) {
    const Variable* own = &leaves[1 + 3 * index];
    options.padding = own[0].size(2) / 2;
    const Variable z = conv2d(input, own[0], {}, options);
    look(z);
    Variable y = batch_norm(z, own[1], own[2], {}, {}, {.epsilon = 0.1, .fusion = fusion});
    look(y);
    return y;
  }

  Runtime& runtime_;
  Recipe recipe_;
  uint64_t seed_ = 0;
};

Values results_of(Runtime& runtime, const Recipe& recipe) {
  Net net(runtime, recipe);
  return net.results(net.train());
}

void expect_close(const Values& actual, const Values& exact) {
  for (size_t i = 0; i < exact.size(); ++i) {
    double errors = 0;
    double squares = 1;  // A shift that the next norm removes has no gradient.
    for (size_t j = 0; j < exact[i].size(); ++j) {
      errors += std::pow(actual[i][j] - exact[i][j], 2);
      squares += std::pow(exact[i][j], 2);
    }
    EXPECT_LT(std::sqrt(errors / squares), squares < 2 ? 1e-2 : 2e-5) << "result " << i;
  }
}

// All sparse, all dense, each beside the other, and with batches and widths that fill no vector.
const std::vector<Recipe>& recipes() {
  static const std::vector<Recipe> kAll = {{},
                                           {.thresholds = {-9, -9, -9}},
                                           {.thresholds = {1.7, -9, 1.7}},
                                           {.thresholds = {-9, 1.7, -9}},
                                           {.batch = 5},
                                           {.width = 11},
                                           {.width = 20, .thresholds = {-9, -9, -9}},
                                           {.batch = 2, .width = 80, .thresholds = {-9, -9, -9}}};
  return kAll;
}

TEST(Deferred, AgreesWithFp64OnEachInstructionSet) {
  for (Recipe recipe : recipes()) {
    Runtime reference(cpu_device());
    const Values exact =
        results_of(reference, {recipe.batch, recipe.width, recipe.thresholds, DType::kFloat64});
    for (const auto set : {InstructionSet::kSse2, InstructionSet::kAvx2, InstructionSet::kAvx512}) {
      if (set > best_instruction_set()) continue;
      SCOPED_TRACE(
          fmt::format("{}: {} x {}, {}", set, recipe.batch, recipe.width, recipe.thresholds[0]));
      Runtime runtime(cpu_device({.instruction_set = set}));
      Net net(runtime, recipe);
      expect_close(net.results(net.train()), exact);
      EXPECT_EQ(net.lanes > 1, recipe.thresholds[1] > 0 && recipe.batch == 16);
    }
  }
}

TEST(Deferred, NeitherThreadsNorOnlookersNorCheckpointsChangeABit) {
  Runtime alone(cpu_device());
  Runtime shared(cpu_device({.threads = 3}));
  for (const Recipe& recipe : recipes()) {
    const Values expected = results_of(alone, recipe);
    Net net(shared, recipe);
    EXPECT_TRUE(net.results(net.train()) == expected);
    EXPECT_TRUE(net.results(net.train(/*checkpoints=*/true)) == expected);
    std::vector<Hook> hooks;
    net.look = [&](const Variable& result) {
      result.value().to_vector<float>();
      hooks.push_back(result.on_gradient([](const Tensor& grad) { return grad.clone(); }));
    };
    EXPECT_TRUE(net.results(net.train()) == expected);
  }
}

TEST(Deferred, GivesTheGradientsOfPrunedWeightsWhenAsked) {
  Runtime runtime(cpu_device());
  const auto dense_results = [&](DType dtype) {
    Net net(runtime, {.dtype = dtype});
    for (const Variable& leaf : net.leaves) Net::leaf_of(leaf).wants_dense_grad = true;
    return net.results(net.train());
  };
  expect_close(dense_results(DType::kFloat32), dense_results(DType::kFloat64));
}

TEST(Deferred, AResultKeepsItsValuesWhenWhatItCameFromChanges) {
  Runtime runtime(cpu_device());
  const NoGrad no_grad(runtime);
  for (const Recipe& recipe : recipes()) {
    const auto all_results = [&](bool spoils) {
      Net net(runtime, recipe);
      std::vector<Variable> seen;
      net.look = [&](const Variable& result) { seen.push_back(result); };
      net.forward(net.x);
      Values norms;
      for (size_t i = 0; spoils && i < seen.size(); i += 2) seen[i].value().fill(7);
      for (size_t i = 0; spoils && i < net.leaves.size(); ++i) net.leaves[i].value().fill(7);
      for (size_t i = 1; i < seen.size(); i += 2)
        norms.push_back(seen[i].value().to_vector<double>());
      return norms;
    };
    EXPECT_TRUE(all_results(true) == all_results(false));
  }
}

TEST(Deferred, WhatACapturedStepLeavesFollowsEachReplay) {
  Runtime runtime(cpu_device());
  Net net(runtime, {});
  net.train();
  std::vector<Variable> kept;
  net.look = [&](const Variable& result) { kept.push_back(result.detach()); };
  CapturedStep step(runtime, [&] { net.train(); });
  const std::vector<Variable> captured = std::exchange(kept, {});
  for (const uint64_t seed : {101, 102}) {
    net.x.value().copy_from(test::random_tensor(runtime, net.x.shape(), seed));
    step.replay();
    const Values replayed = net.results(captured.back());
    EXPECT_TRUE(replayed == net.results(net.train()));
    for (size_t i = 0; i < captured.size(); ++i) {
      EXPECT_TRUE(test::is_close(captured[i].value(), kept[i].value(), 0)) << i;
    }
    kept.clear();
  }
}

TEST(Deferred, ANormBetweenTwoConvolutionsTakesNoMemory) {
  Runtime runtime(cpu_device());
  const Net net(runtime, {});
  const auto activations = [&] { return runtime.ledger().balance()[Purpose::kActivations]; };
  const Variable z = conv2d(net.x, net.leaves[1], {}, {.padding = 1});
  const int64_t before = activations();
  const Variable y =
      batch_norm(z, net.leaves[2], net.leaves[3], {}, {}, {.fusion = {.relu = true}});
  const Variable next = conv2d(y, net.leaves[4], {}, {.padding = 1});
  EXPECT_LT(activations() - before, 1.1 * next.value().bytes());
}

}  // namespace
}  // namespace coppice
