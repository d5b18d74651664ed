// With $COPPICE_ONNX_CASES, each export is also saved in that folder, with an input and our output.
// tools/check_shipping.py then holds ONNX Runtime's against it.

#include "nn/io/onnx.h"

#include <cstdlib>

#include "autograd/record_op.h"
#include "base/file.h"
#include "base/text.h"
#include "nn/models/models.h"
#include "nn/prune/channel_choice.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/autograd/op_cases.h"
#include "tests/nn/published_models.h"
#include "tests/nn/sample_models.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using test::HasSubstr;
using ::testing::Not;

class Function : public Module {
 public:
  explicit Function(Forward run) : run_(std::move(run)) {}
  Variable forward(const Variable& input) override { return run_(input); }

 private:
  Forward run_;
};

class Onnx : public ::testing::Test {
 protected:
  // The batch is larger than those that are traced.
  std::string exported(const std::string& name, Module& model, const Tensor& batch) {
    std::string bytes = to_onnx(model, batch);
    const char* folder = std::getenv("COPPICE_ONNX_CASES");
    if (folder == nullptr) return bytes;
    const NoGrad no_grad(runtime_);
    model.eval();
    replace_file(fmt::format("{}/{}.onnx", folder, name), bytes);
    save_safetensors(fmt::format("{}/{}.safetensors", folder, name),
                     {{"input", batch}, {"output", model(batch).value()}});
    return bytes;
  }

  void expect_folded_and_smaller_when_cut(const std::string& name,
                                          const std::function<std::unique_ptr<Module>()>& declare,
                                          int64_t side) {
    const Tensor images = uniform({7, 3, side, side}, 1);
    const ChannelGroups groups = find_channel_groups(runtime_, declare, {1, 3, side, side});
    const std::unique_ptr<Module> dense = declare();
    test::initialize_unevenly(*dense, runtime_);
    const std::unique_ptr<Module> cut = declare();
    cut->resize(shapes_with(
        groups.shapes,
        choose_channels(groups, {}, score_channels(groups, {}, *random_criterion(), {*dense}), 0.4,
                        {.round_to = 1})));
    test::initialize_unevenly(*cut, runtime_);
    const std::string bytes = exported(name, *dense, images);
    // A WRN's norms follow sums, and so have nothing to be folded into.
    EXPECT_EQ(bytes.find("BatchNormalization") != bytes.npos, name == "wide_resnet28_10") << name;
    EXPECT_LT(exported(name + "-cut", *cut, images).size(), bytes.size()) << name;
  }

  // In [-1, 1).
  Tensor uniform(const Shape& shape, uint64_t seed) {
    return Tensor::from(runtime_, shape,
                        Initializer::uniform(1).draw(RandomKey(seed), 0, shape.count()));
  }

  // Those of the case's operands that follow the batch are cut from `rows`.
  std::vector<Variable> operands_of(const test::OpCase& op, const Variable& rows) {
    std::vector<Variable> operands;
    for (const test::OpInput& input : op.inputs) {
      const int64_t first = 100 * std::ssize(operands);
      const Variable values =
          input.shape.count() < 0
              ? reshape(slice(rows, 1, first, first - input.shape.count()), input.shape)
              : uniform(input.shape, first);
      operands.push_back(input.bound > 0 ? cast(abs(values) * (input.bound - 0.01), DType::kInt64)
                                         : values);
    }
    return operands;
  }

  Runtime runtime_{cpu_device()};
};

TEST_F(Onnx, EveryOpIsExportedOrNamed) {
  std::vector<test::OpCase> cases = test::op_cases();
  using In = const std::vector<Variable>&;
  const test::OpInput rows{test::kBatch, 4};
  cases.insert(
      cases.end(),
      {{"comparisons",
        {rows, rows},
        [](In x) {
          return (x[0] <= x[1]) + 2 * (x[0] >= 0) + 4 * not_equal(x[0] > 0, x[1] > 0) +
                 0.5 * equal(x[0] > 0, 1);
        }},
       {"places", {rows}, [](In x) { return argmax(x[0], 1) - argmin(x[0], 1, true); }},
       {"two_batch_axes",
        {rows},
        [](In x) { return reshape(matmul(x[0], transpose(x[0], 0, 1)), {x[0].size(0), 1, -1}); }},
       {"own_gradient", {rows}, [](In x) {
          return record_op("own", exp(x[0]).value(), {x[0]}, {}, [](Backward&) {});
        }}});
  for (const test::OpCase& op : cases) {
    Function model([&](const Variable& x) { return op.run(operands_of(op, x)); });
    model.initialize(runtime_, 1);
    const std::string error =
        test::input_error_of([&] { exported(op.name, model, uniform({7, 500}, 1)); });
    std::string expected = "(no error)";
    for (const char* name : {"batch_norm", "cross_entropy", "mse_loss", "l1_loss",
                             "binary_cross_entropy", "dropout", "randn"}) {
      if (op.name.starts_with(name) && op.name != "batch_norm_eval")
        expected = fmt::format("cannot export {}", name);
    }
    if (op.name == "variance") expected = "its divisor changes with the batch";
    if (op.name == "pad_circular") expected = "no circular mode";
    EXPECT_THAT(error, HasSubstr(expected)) << op.name;
  }
}

TEST_F(Onnx, WhatTheTracerCannotSeeIsRefusedWithItsLayer) {
  using V = const Variable&;
  const std::vector<std::pair<Module::Forward, std::string>> cases = {
      {[](V x) { return x + x.value().clone(); }, "add in 0: one of its arguments changes"},
      {[](V x) { return x / x.size(0); }, "divide in 0: one of its arguments changes"},
      {[](V x) { return x * max(x).item(); }, "multiply in 0: one of its arguments changes"},
      {[](V x) { return x.size(0) > 2 ? relu(x) : tanh(x); },
       "tanh in 0: the forward pass runs other ops"},
      {[](V x) { return Variable(x.value().clone()); }, "output was made by no op"},
      {[](V x) { return record_op("own", x.value().clone(), {x}, {}, [](Backward&) {}); },
       "own in 0: it is none of Coppice's ops"},
      {[](V x) { return exp(x.value().slice(1, 0, 2)); }, "view in 0"},
  };
  for (const auto& [forward, message] : cases) {
    Sequential model;
    model.append<Function>(forward);
    model.initialize(runtime_, 1);
    EXPECT_THAT(test::input_error_of([&] { to_onnx(model, uniform({5, 4}, 1)); }),
                HasSubstr(message));
  }
}

TEST_F(Onnx, NormsAreFoldedAndACutModelIsSmaller) {
  std::map<std::string, std::function<std::unique_ptr<Module>()>> models = {
      {"resnet20", [] { return resnet20({3, 6, 6, 10}); }},
      {"vit", [] { return vit({3, 6, 6, 10}, {2, 2, 4, 16, 32}); }}};
  for (uint64_t seed = 0; seed < 20; ++seed)
    models[fmt::format("random{}", seed)] = [=] { return test::random_model(seed); };
  for (const auto& [name, declare] : models) expect_folded_and_smaller_when_cut(name, declare, 6);
}

TEST_F(Onnx, SoItIsWithThePublishedModels) {
  for (const test::PublishedModel& model : test::published_models()) {
    expect_folded_and_smaller_when_cut(
        model.name, [&] { return model.declare_small(); }, model.side);
  }
}

TEST_F(Onnx, ANormStaysIfItsInputHasAnotherUse) {
  Sequential layers;
  auto& linear = layers.append<Linear>(4, 4);
  auto& norm = layers.append<BatchNorm1d>(4);
  test::initialize_unevenly(layers, runtime_);
  EXPECT_THAT(exported("linear_norm", layers, uniform({7, 4}, 1)),
              Not(HasSubstr("BatchNormalization")));
  layers.append<Function>([&](const Variable& x) {
    const Variable y = linear(x);
    return norm(y) + y;
  });
  test::initialize_unevenly(layers, runtime_);
  EXPECT_THAT(exported("shared_norm", layers, uniform({7, 4}, 1)), HasSubstr("BatchNormalization"));
  linear.weight().value().fill(NAN);
  EXPECT_THAT(test::input_error_of([&] { to_onnx(layers, uniform({5, 4}, 1)); }),
              HasSubstr("0.weight holds a NaN"));
}

}  // namespace
}  // namespace coppice::nn
