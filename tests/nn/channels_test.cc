#include <algorithm>
#include <cstdlib>
#include <set>

#include "autograd/record_op.h"
#include "base/text.h"
#include "nn/models/models.h"
#include "nn/prune/channel_choice.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/nn/published_models.h"
#include "tests/nn/sample_models.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using test::ElementsAre;
using test::HasSubstr;
using Declare = std::function<std::unique_ptr<Module>()>;

class Channels : public ::testing::Test {
 protected:
  std::unique_ptr<Module> narrowed(const Declare& declare, const Module& model,
                                   const KeptChannels& from, const KeptChannels& to) {
    std::unique_ptr<Module> narrow = declare();
    narrow->resize(shapes_with(narrow->shapes(), to));
    narrow->initialize(runtime_, 0, model.parameters()[0].value().dtype());
    load_weights(*narrow, with_channels(lazily(model.state_dict()), from, to), "the cut");
    return narrow;
  }

  static void zero_cut_channels(const Module& dense, const KeptChannels& kept) {
    for (const auto& [name, parameter] : dense.named_parameters()) {
      for (int axis = 0; kept.contains(name) && axis < parameter.shape().rank(); ++axis) {
        const std::vector<bool>& flags = kept.at(name)[axis];
        for (int64_t place = 0; place < std::ssize(flags); ++place) {
          if (!flags[place]) parameter.value().select(axis, place).fill(0);
        }
      }
    }
  }

  // Cuts twice, so that the second cut starts from a narrow model. Returns the FLOPs that are left.
  double expect_outputs_of_the_zeroed_model(const Declare& declare, Shape batch, DType dtype,
                                            double tolerance) {
    const Tensor input = test::random_tensor(runtime_, batch, 3, {dtype});
    batch[0] = 1;
    const ChannelGroups groups = find_channel_groups(runtime_, declare, batch);
    const std::unique_ptr<Module> dense = declare();
    test::initialize_unevenly(*dense, runtime_, dtype);
    std::unique_ptr<Module> cut;
    KeptChannels kept;
    for (const double flops : {0.7, 0.4}) {
      const Module& before = cut ? *cut : *dense;
      const KeptChannels next =
          choose_channels(groups, kept, score_channels(groups, kept, *random_criterion(), {before}),
                          flops, {.round_to = 1});
      cut = narrowed(declare, before, kept, next);
      kept = next;
    }
    const NoGrad no_grad(runtime_);
    dense->eval();
    const Tensor whole = (*dense)(input).value();
    zero_cut_channels(*dense, kept);
    EXPECT_EQ(test::is_close((*dense)(input).value(), whole, tolerance), kept.empty());
    for (const bool is_training : {false, true}) {
      if (is_training && dtype != DType::kFloat64)
        continue;  // Few values a channel magnify rounding.
      dense->train(is_training);
      cut->train(is_training);
      EXPECT_TRUE(test::is_close((*cut)(input).value(), (*dense)(input).value(), tolerance));
    }
    return groups.remaining_flops(kept);
  }

  Runtime runtime_{cpu_device()};
};

TEST_F(Channels, ACutRandomGraphGivesTheOutputsOfTheWholeWithThoseChannelsZeroed) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const Declare declare = [=] { return test::random_model(seed); };
    EXPECT_LE(expect_outputs_of_the_zeroed_model(declare, {3, 3, 6, 6}, DType::kFloat64, 1e-10),
              0.4);
  }
}

TEST_F(Channels, SoDoesEachShippedModel) {
  const ModelSpec spec{3, 32, 32, 10};
  std::map<std::string, Declare> models = {{"lenet300", [&] { return lenet300(spec); }},
                                           {"vit_mini_4", [&] { return vit_mini_4(spec); }},
                                           {"vit_ti_16", [&] { return vit_ti_16(spec); }}};
  // The rest differ from those in size alone, and take minutes.
  const bool takes_all = std::getenv("COPPICE_FULL_COUNTS") != nullptr;
  if (takes_all) {
    models.insert({{"vit_s_16", [&] { return vit_s_16(spec); }},
                   {"vit_b_16", [&] { return vit_b_16(spec); }},
                   {"vit_b_32", [&] { return vit_b_32(spec); }},
                   {"vit_l_16", [&] { return vit_l_16(spec); }}});
  }
  for (const int depth : kResNetDepths) {
    if (!takes_all && depth != 18 && depth != 20 && depth != 50) continue;
    models[fmt::format("resnet{}", depth)] = [&, depth] {
      return resnet(spec, resnet_config(depth));
    };
  }
  for (const auto& [name, declare] : models) {
    SCOPED_TRACE(name);
    EXPECT_LE(expect_outputs_of_the_zeroed_model(declare, {2, 3, 32, 32}, DType::kFloat32, 1e-4),
              0.4);
  }
}

TEST_F(Channels, SoDoTheOtherPublishedModelsAndOnlyTheirOutputsStayWhole) {
  for (const test::PublishedModel& model : test::published_models()) {
    SCOPED_TRACE(model.name);
    const Declare declare = [&] { return model.declare_small(); };
    const ChannelGroups groups = find_channel_groups(runtime_, declare, model.batch_shape(1));
    ASSERT_EQ(groups.whole.size(), 1);
    EXPECT_EQ(groups.whole[0].layers.size(), 1);
    EXPECT_LE(
        expect_outputs_of_the_zeroed_model(declare, model.batch_shape(2), DType::kFloat32, 1e-4),
        0.4);
  }
}

// A hidden layer of 8, whose outputs pass through `middle`.
class Around : public Module {
 public:
  using Middle = Variable (*)(const Variable&, bool is_training);
  explicit Around(Middle middle)
      : middle_(middle),
        first_(add<Linear>("first", 4, 6)),
        hidden_(add<Linear>("hidden", 6, 8)),
        out_(add<Linear>("out", 8, 3)) {}
  Variable forward(const Variable& x) override {
    return out_(middle_(hidden_(tanh(first_(x))), is_training()));
  }

 private:
  Middle middle_;
  Linear& first_;
  Linear& hidden_;
  Linear& out_;
};

TEST_F(Channels, WhatCannotBeCutSafelyIsLeftWholeAndNamed) {
  using V = const Variable&;
  const std::vector<std::pair<Around::Middle, std::string>> cases = {
      {[](V x, bool) { return softmax(x); }, "they reach softmax"},
      {[](V x, bool) { return x - mean(x, 1, true); }, "they reach mean"},
      {[](V x, bool trains) { return trains ? x / (sum(abs(x), 1, true) + 1) : x; },
       "they reach sum"},
      {[](V x, bool) { return cat({slice(x, 1, 4, 8), slice(x, 1, 0, 4)}, 1); },
       "they reach slice"},
      {[](V x, bool) { return cumsum(x, 1); }, "they reach cumsum"},
      {[](V x, bool) { return sort(x).values; }, "they reach topk"},
      {[](V x, bool) { return pad(x, {1, -1}); }, "they reach pad"},
      {[](V x, bool) { return matmul(matmul(x, transpose(x, 0, 1)), x); }, "they reach matmul"},
      {[](V x, bool) { return x + Tensor::full(x.runtime(), {8}, 1); },
       "a tensor of fixed size at add"},
      {[](V x, bool) { return record_op("own", x.value().clone(), {x}, {}, [](Backward&) {}); },
       "they reach own"},
      {[](V x, bool) { return Variable(x.value().clone()); }, "no op uses the result of linear"},
      {[](V x, bool) { return reshape(x, {-1, 8}); }, "depends on their number"},
      {[](V x, bool) { return x / x.size(1); }, "depends on their number"},
      {[](V x, bool) { return x - mean(Variable(x.value().clone()), 1, true); },
       "depends on their number"},
      {[](V x, bool) { return flatten(softmax(reshape(x, {x.size(0), 2, -1})), 1); },
       "depends on their number"},
  };
  for (const auto& [middle, reason] : cases) {
    SCOPED_TRACE(reason);
    const Declare declare = [&] { return std::make_unique<Around>(middle); };
    const ChannelGroups groups = find_channel_groups(runtime_, declare, {1, 4});
    ASSERT_EQ(groups.groups.size(), 1);
    EXPECT_THAT(groups.groups[0].layers, ElementsAre("first.weight"));
    const auto whole = std::ranges::find(groups.whole, std::vector<std::string>{"hidden.weight"},
                                         &ChannelGroups::Whole::layers);
    ASSERT_NE(whole, groups.whole.end());
    EXPECT_THAT(whole->reason, HasSubstr(reason));
    expect_outputs_of_the_zeroed_model(declare, {3, 4}, DType::kFloat64, 1e-10);
  }
}

TEST_F(Channels, ATransposedConvolutionCountsItsInputsPixelsAndGroupsGoWhole) {
  const Declare declare = [] {
    auto model = std::make_unique<Sequential>();
    model->append<ConvTranspose2d>(2, 12, 3, ConvTranspose2dOptions{.stride = 2});
    model->append<GroupNorm>(4, 12);
    model->append<ConvTranspose2d>(12, 4, 1);
    model->append<ConvTranspose2d>(4, 4, 1, ConvTranspose2dOptions{.groups = 2});
    return model;
  };
  const ChannelGroups groups = find_channel_groups(runtime_, declare, {1, 2, 4, 5});
  EXPECT_EQ(groups.uses.at("0.weight"), 4 * 5);
  EXPECT_EQ(groups.uses.at("2.weight"), 9 * 11);
  ASSERT_EQ(groups.groups.size(), 1);
  EXPECT_EQ(groups.groups[0].size, 4);
  EXPECT_EQ(groups.groups[0].width, 3);
  EXPECT_LE(expect_outputs_of_the_zeroed_model(declare, {2, 2, 4, 5}, DType::kFloat64, 1e-10), 0.4);
}

TEST_F(Channels, HeadsThatAreSplitByHandGoWhole) {
  const Declare declare = [] {
    return std::make_unique<Around>([](const Variable& x, bool) {
      return flatten(softmax(reshape(x, {x.size(0), -1, 2})), 1);
    });
  };
  const ChannelGroup heads = find_channel_groups(runtime_, declare, {1, 4}).groups.at(1);
  EXPECT_EQ(heads.size, 4);
  EXPECT_EQ(heads.width, 2);
  EXPECT_LE(expect_outputs_of_the_zeroed_model(declare, {3, 4}, DType::kFloat64, 1e-10), 0.4);
}

// Widths and FLOPs as Torch-Pruning 1.6.1 gives them, at ratios of 0.25 and 0.5.
TEST_F(Channels, EachLayerKeepsTheSameShareInMultiplesAndNeverNone) {
  const Declare declare = [] { return resnet20({1, 28, 28, 10}); };
  const ChannelGroups groups = find_channel_groups(runtime_, declare, {1, 1, 28, 28});
  ASSERT_EQ(groups.groups.size(), 12);
  EXPECT_THAT(groups.groups[0].layers,
              ElementsAre("conv1.weight", "layer1.0.conv2.weight", "layer1.1.conv2.weight",
                          "layer1.2.conv2.weight"));
  const std::unique_ptr<Module> model = declare();
  model->initialize(runtime_, 1);
  const ChannelScores scores = score_channels(groups, {}, *group_magnitude_criterion(), {*model});
  const auto widths = [&](double flops, std::optional<int64_t> round_to) {
    const Shapes shapes = shapes_with(
        groups.shapes, choose_channels(groups, {}, scores, flops, {.round_to = round_to}));
    std::set<std::pair<int64_t, int64_t>> found;
    for (const ChannelGroup& group : groups.groups)
      found.emplace(group.size, shapes.at(group.layers[0])[0]);
    return found;
  };
  using ::testing::Pair;
  EXPECT_THAT(widths(0.565, 4), ElementsAre(Pair(16, 12), Pair(32, 24), Pair(64, 48)));
  EXPECT_THAT(widths(0.253, 4), ElementsAre(Pair(16, 8), Pair(32, 16), Pair(64, 32)));
  EXPECT_THAT(widths(0.001, {}), ElementsAre(Pair(16, 8), Pair(32, 8), Pair(64, 16)));
  EXPECT_THAT(widths(0.001, 24), ElementsAre(Pair(16, 16), Pair(32, 24), Pair(64, 24)));
}

TEST_F(Channels, EachCriterionAddsUpItsScoresOverTheGroup) {
  const Declare declare = [] {
    auto model = std::make_unique<Sequential>();
    model->append<Linear>(1, 3);
    model->append<BatchNorm1d>(3);
    model->append<Linear>(3, 1);
    return model;
  };
  const ChannelGroups groups = find_channel_groups(runtime_, declare, {1, 1});
  const std::unique_ptr<Module> model = declare();
  model->initialize(runtime_, 1);
  model->eval();
  const auto set = [&](const char* name, const std::vector<float>& values) {
    model->state_dict().at(name).flat().copy_from(Tensor::from(runtime_, {3}, values));
  };
  set("0.weight", {1, -2, 3});
  set("0.bias", {0, 0, 0});
  set("1.weight", {-3, 2, 1});
  set("1.bias", {0, 0, 0});
  set("2.weight", {4, 1, -1});
  const auto backward = [&] {
    for (const Parameter& parameter : model->parameters()) parameter.zero_grad();
    sum((*model)(Tensor::full(runtime_, {1, 1}, 1))).backward();
  };
  const auto expect = [&](const std::unique_ptr<Criterion>& criterion, double a, double b,
                          double c) {
    const double mean = (a + b + c) / 3;
    EXPECT_THAT(
        score_channels(groups, {}, *criterion, {.model = *model, .compute_gradients = backward})
            .at(0),
        ::testing::Pointwise(::testing::DoubleNear(1e-5), {a / mean, b / mean, c / mean}));
  };
  expect(group_magnitude_criterion(), 1 + 9 + 16, 4 + 4 + 1, 9 + 1 + 1);
  expect(norm_scale_criterion(), 3, 2, 1);
  expect(taylor_criterion(), 12, 4, 3);  // Each channel adds the product of its three weights.
}

TEST_F(Channels, InAGlobalContestTheLowestScoresGoWhereverTheyAre) {
  const Declare declare = [] {
    return std::make_unique<Around>([](const Variable& x, bool) { return x; });
  };
  const ChannelGroups groups = find_channel_groups(runtime_, declare, {1, 4});
  const ChannelScores scores = {{5, 5, 5, 5, 5, 5}, {9, 1, 9, 2, 9, 9, 3, 9}};
  // Of 24 + 48 + 24 multiplications, a hidden channel has 9.
  const KeptChannels kept =
      choose_channels(groups, {}, scores, 70.0 / 96, {.is_global = true, .round_to = 1});
  EXPECT_FALSE(kept.contains("first.weight"));
  EXPECT_THAT(kept.at("hidden.bias")[0],
              ElementsAre(true, false, true, false, true, true, false, true));
  EXPECT_DOUBLE_EQ(groups.remaining_flops(kept), 69.0 / 96);
}

TEST_F(Channels, StateIsSlicedByItsOwnersNameAndWidenedWithZeros) {
  const KeptChannels some = {{"fc.weight", {{}, {true, false, true}}}};
  const Tensor moment = Tensor::from<float>(runtime_, {1, 3}, {1, 2, 3});
  const LazyTensors cut =
      with_channels(lazily({{"rewind/optimizer/fc.weight.exp_avg", moment},
                            {"optimizer/fc.weight.step", Tensor::full(runtime_, {}, 7)}}),
                    {}, some);
  EXPECT_THAT(cut.rbegin()->second.get().to_vector<float>(), ElementsAre(1, 3));
  EXPECT_EQ(cut.begin()->second.get().item(), 7);
  EXPECT_THAT(with_channels(cut, some, {}).rbegin()->second.get().to_vector<float>(),
              ElementsAre(1, 0, 3));
  EXPECT_THAT(test::input_error_of([&] { shapes_with({{"fc.weight", {1, 4}}}, some, "file"); }),
              HasSubstr("file: does not fit the model: its fc.weight"));
}

}  // namespace
}  // namespace coppice::nn
