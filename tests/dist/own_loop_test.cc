// What a loop of one's own on several ranks must get right or refuse: seeds, masks and shares.

#include <set>

#include "autograd/ops/ops.h"
#include "dist/ddp/data_parallel.h"
#include "dist/ddp/sync_batch_norm.h"
#include "dist/fsdp/fsdp.h"
#include "nn/layers.h"
#include "nn/optim/optimizer.h"
#include "nn/prune/masks.h"
#include "tensor/captured_step.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace test;
using ::testing::Each;
using Values = std::vector<double>;

constexpr int64_t kWidth = 256;

Values values(const Variable& x) { return x.value().to_vector<double>(); }

// Scales its input by weights that start as ones, and then drops some.
struct Scale : nn::Module {
  Scale(Runtime& runtime, uint64_t seed, double probability = 0)
      : drop(add<nn::Dropout>("drop", probability)), ones(Tensor::full(runtime, {1, kWidth}, 1)) {
    initialize(runtime, seed);
  }
  Variable forward(const Variable& x) override { return drop(x * weight); }
  Variable run() { return (*this)(ones); }
  void keep(int64_t begin, int64_t end) const {
    const Tensor mask = Tensor::zeros(ones.runtime(), {kWidth}, {DType::kBool});
    mask.slice(0, begin, end).fill(1);
    weight.set_mask(mask);
  }

  nn::Parameter weight =
      add_parameter("weight", {{kWidth}, nn::Initializer::constant(1), nn::Prunable::kYes});
  nn::Dropout& drop;
  Tensor ones;
};

template <class Parallel>
class OwnLoop : public ::testing::Test {};
using Kinds = ::testing::Types<DataParallel, Fsdp>;
TYPED_TEST_SUITE(OwnLoop, Kinds);

TYPED_TEST(OwnLoop, EachRankAndStepDropsOtherUnitsEagerlyOrCaptured) {
  const auto dropped = [](bool captures, uint64_t seed) {
    std::vector<Values> all(6);
    run_ranks(2, [&](ProcessGroup& group) {
      Scale model(group.runtime(), seed, 0.5);
      TypeParam parallel(model, group);
      Variable output;
      const auto step = [&] {
        model.weight.zero_grad();
        output = model.run();
        parallel.backward(sum(output));
      };
      step();
      std::optional<CapturedStep> captured;
      if (captures) captured.emplace(group.runtime(), step);
      for (int i = 0; i < 3; ++i) {
        captures ? captured->replay() : step();
        all[2 * i + group.rank()] = values(output);
      }
    });
    return all;
  };
  const std::vector<Values> eager = dropped(false, 1);
  EXPECT_EQ(std::set(eager.begin(), eager.end()).size(), 6);
  EXPECT_EQ(dropped(true, 1), eager);
  EXPECT_NE(dropped(false, 2), eager);
}

TEST(OwnShards, DropTheSameUnitsOnAnyNumberOfRanks) {
  const auto dropped = [](int ranks) {
    std::vector<Values> all(6);
    run_ranks(ranks, [&](ProcessGroup& group) {
      Scale model(group.runtime(), 1 + group.rank(), 0.5);
      DataParallel ddp(model, group, {.shards = 3});
      for (int step = 0; step < 2; ++step) {
        const auto forward = [&](int64_t shard) {
          if (shard == 0) model.run();  // Shards may differ in how often they draw.
          const Variable output = dropout(model.run(), 0.5);
          all[3 * step + shard] = values(output);
          return ShardLoss{sum(output), 1.0 / 3};
        };
        ranks == 3 ? ddp.backward(forward(group.rank()).loss) : ddp.backward_shards(forward);
      }
    });
    return all;
  };
  const std::vector<Values> alone = dropped(1);
  EXPECT_EQ(std::set(alone.begin(), alone.end()).size(), 6);
  EXPECT_EQ(dropped(2), alone);
  EXPECT_EQ(dropped(3), alone);
}

TEST(OwnShards, RefuseSyncBatchNormInBackwardToo) {
  run_ranks(2, [](ProcessGroup& group) {
    nn::Sequential model;
    model.append<nn::BatchNorm1d>(2);
    model.initialize(group.runtime(), 0);
    convert_to_sync_batch_norm(model, group);
    DataParallel ddp(model, group, {.shards = 2});
    EXPECT_THAT(error_of([&] { ddp.backward({}); }), HasSubstr("SyncBatchNorm cannot keep"));
  });
}

TYPED_TEST(OwnLoop, AllRanksStartFromRankZerosWeightsAndMasks) {
  for (const int pruner : {0, 1}) {
    run_ranks(2, [pruner](ProcessGroup& group) {
      Scale model(group.runtime(), 0);
      model.weight.value().fill(3 + group.rank());
      if (group.rank() == pruner) model.keep(100, 200);
      const TypeParam parallel(model, group);
      const int64_t live = pruner == 0 ? 100 : kWidth;
      EXPECT_EQ(nn::density_of(model).live, live);
      EXPECT_EQ(sum(model.run()).item(), 3 * live);
    });
  }
}

TYPED_TEST(OwnLoop, PrunedPlacesTakeNoPartAndHaveNoGradientUnlessAsked) {
  run_ranks(2, [](ProcessGroup& group) {
    Scale model(group.runtime(), 0);
    model.keep(100, 200);
    TypeParam parallel(model, group);
    model.weight.value().fill(2);
    const Variable loss = sum(model.run());
    EXPECT_EQ(loss.item(), 200);
    parallel.backward(loss);
    EXPECT_EQ(values(model.weight.grad()), values(model.weight.mask()));
    model.weight.zero_grad();
    model.weight.set_dense_grad(true);
    parallel.backward(sum(model.run()));
    EXPECT_THAT(values(model.weight.grad()), Each(1));
  });
}

TEST(OwnMasks, ThatDifferFailTheNextStepOnEveryRank) {
  run_ranks(2, [](ProcessGroup& group) {
    Scale model(group.runtime(), 0);
    DataParallel ddp(model, group);
    const auto step = [&] { ddp.backward(sum(model.run())); };
    if (group.rank() == 0) nn::attach_masks(model);  // Prunes nothing.
    step();
    if (group.rank() == 0) model.keep(0, 10);
    EXPECT_THAT(error_of(step),
                AllOf(HasSubstr("the masks"), HasSubstr("weight keeps 10 weights")));
    if (group.rank() == 1) model.keep(0, 10);
    step();

    CapturedStep captured(group.runtime(), step);
    model.keep(0, 5);
    captured.replay();
    model.keep(group.rank(), 4 + group.rank());
    EXPECT_THAT(error_of([&] { captured.replay(); }), HasSubstr("the masks"));
  });
}

TEST(OwnMasks, UnderLiveOnlyACaptureOutlastsARewindButNotRegrowth) {
  run_ranks(2, [](ProcessGroup& group) {
    Scale model(group.runtime(), 0);
    model.keep(0, 10);
    DataParallel ddp(model, group, {.live_only = true});
    const auto step = [&] {
      model.weight.zero_grad();
      ddp.backward(sum(model.run()));
    };
    step();
    CapturedStep captured(group.runtime(), step);
    model.load_state_dict(model.state_dict());
    captured.replay();
    EXPECT_EQ(sum(model.weight.grad()).item(), 10);
    model.keep(0, 20);
    EXPECT_THAT(error_of([&] { captured.replay(); }), HasSubstr("the masks have changed"));
  });
}

TYPED_TEST(OwnLoop, SharesThatAreNoFractionsOfABatchAreRefusedOnEveryRank) {
  run_ranks(2, [](ProcessGroup& group) {
    Scale model(group.runtime(), 0);
    TypeParam parallel(model, group);
    const auto pass = [&](double share) { parallel.backward(sum(model.run()), share); };
    EXPECT_THAT(error_of([&] { pass(1); }), HasSubstr("add up to 2 over all ranks"));
    const int truncated = 1 / group.size();
    EXPECT_THAT(error_of([&] { pass(truncated); }), HasSubstr("integer division"));
    CapturedStep captured(group.runtime(), [&] { pass(0.75); });
    EXPECT_THAT(error_of([&] { captured.replay(); }), HasSubstr("add up to 1.5"));

    for (const Values& shares : {Values{1, 0}, Values{1.0F / 3, 2.0F / 3}}) {
      model.weight.zero_grad();
      pass(shares[group.rank()]);
      EXPECT_THAT(values(model.weight.grad()), Each(1));
    }
    model.weight.zero_grad();
    pass(0.25);
    pass(0.25);
    EXPECT_THAT(values(model.weight.grad()), Each(1));
  });
}

TYPED_TEST(OwnLoop, SharesCountOverAllPassesOfAStep) {
  for (const int ranks : {1, 2}) {
    run_ranks(ranks, [](ProcessGroup& group) {
      Scale model(group.runtime(), 0);
      TypeParam parallel(model, group, {.accumulate = 3});
      const auto forward = [&](int64_t) { return ShardLoss{sum(model.run()), 1.0 / group.size()}; };
      EXPECT_THAT(error_of([&] { parallel.backward_shards(forward); }), HasSubstr("add up to 3"));
    });
  }
}

TEST(OwnShares, IncludeUnsummedPassesAndAllowAStepWithNoSamples) {
  run_ranks(2, [](ProcessGroup& group) {
    Scale model(group.runtime(), 0);
    DataParallel ddp(model, group);
    ddp.backward({}, 0);
    EXPECT_FALSE(model.weight.has_grad());
    ddp.backward_no_sync(sum(model.run()), 0.5);
    EXPECT_THAT(error_of([&] { ddp.backward(sum(model.run())); }), HasSubstr("add up to 2"));
  });
}

}  // namespace
}  // namespace coppice::dist
