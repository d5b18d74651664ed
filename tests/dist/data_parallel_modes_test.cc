// DataParallel past the plain step: rebuilding, no_sync, shards, join, hooks and buffers.

#include "dist/ddp/data_parallel.h"
#include "nn/layers.h"
#include "nn/optim/optimizer.h"
#include "tests/dist/heads.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;
using ::testing::Each;

std::vector<float> grad_of(const nn::Parameter& parameter) {
  return parameter.grad().to_vector<float>();
}

// Backward reaches `first` first and `third` last. Their gradients are 1, 2 and 3.
Variable chain(const Variable& first, const Variable& second, const Variable& third) {
  return sum(((third * 1.5 + second) * 2) + first);
}

// Notes each bucket's first element, which tells whose gradient is there.
CommunicationHook spy(std::vector<double>& seen) {
  return [&seen](ProcessGroup& group, const Tensor& gradients, int bucket) {
    if (bucket == 0) seen.clear();
    seen.push_back(gradients.select(0, 0).item());
    return all_reduce_hook(group, gradients, bucket);
  };
}

TEST(DataParallel, RebuildsOnceInRankZerosOrderOfArrival) {
  run_ranks(2, [](ProcessGroup& group) {
    Heads model(group.runtime());
    std::vector<double> seen;
    DataParallel ddp(model, group, {.bucket_bytes = 1, .hook = spy(seen)});
    const bool leads = group.rank() == 0;
    ddp.backward(2 * (leads ? chain(model.b, model.a, model.c) : chain(model.c, model.a, model.b)));
    EXPECT_THAT(ddp.bucket_order().to_vector<int64_t>(), ElementsAre(1, 0, 2));
    EXPECT_THAT(seen, leads ? ElementsAre(1, 2, 3) : ElementsAre(3, 2, 1));
    for (const nn::Parameter& p : model.parameters()) EXPECT_THAT(grad_of(p), Each(4));

    model.zero_grad();
    ddp.backward(2 * chain(model.a, model.b, model.c));
    EXPECT_THAT(seen, ElementsAre(2, 1, 3));
  });
}

TEST(DataParallel, KeepsABucketOrderThatItIsGiven) {
  run_ranks(2, [](ProcessGroup& group) {
    Heads model(group.runtime());
    std::vector<double> seen;
    const auto resume_with = [&](const std::vector<int64_t>& order) {
      DataParallel ddp(model, group, {.bucket_bytes = 1, .hook = spy(seen)});
      ddp.bucket_order().copy_from(Tensor::from(group.runtime(), {3}, order));
      ddp.backward(2 * chain(model.a, model.b, model.c));
    };
    resume_with({2, 0, 1});
    EXPECT_THAT(seen, ElementsAre(3, 1, 2));
    using Order = std::vector<int64_t>;
    for (const Order& bad : {Order{2, 2, 7}, Order{2, 0, 2}, Order{2, 0, 3}, Order{2, -1, 1}}) {
      EXPECT_THAT(error_of([&] { resume_with(bad); }), HasSubstr("each parameter once"));
    }
  });
}

TEST(DataParallel, NoSyncSendsNothingAndRanksMayDifferInIt) {
  run_ranks(2, [](ProcessGroup& group) {
    Heads model(group.runtime());
    DataParallel ddp(model, group, {.bucket_bytes = 1});
    for (int step = 0; step < 2; ++step) {
      model.zero_grad();
      for (int pass = 0; pass < 2 * group.rank(); ++pass) {
        ddp.backward_no_sync(line(model.a, 4) + line(model.b, 8), 0.25);
        EXPECT_THAT(grad_of(model.a), Each(pass + 1));
      }
      group.barrier();
      ddp.backward(line(model.a, 40), 0.25);
      EXPECT_THAT(grad_of(model.a), Each(22));
      EXPECT_THAT(grad_of(model.b), Each(4));
      EXPECT_FALSE(model.c.grad().is_defined());
    }
  });
}

TEST(DataParallel, ShardsMayUseDifferentParameters) {
  for (int size = 1; size <= 3; ++size) {
    run_ranks(size, [](ProcessGroup& group) {
      Heads model(group.runtime());
      DataParallel ddp(model, group, {.bucket_bytes = 1, .shards = 4});
      ddp.backward_shards(
          [&](int64_t) { return ShardLoss{chain(model.a, model.b, model.c), 0.25}; });
      model.zero_grad();
      ddp.backward_shards([&](int64_t shard) {
        if (shard == 3) return ShardLoss{{}, 0};
        return ShardLoss{line(shard == 0 ? model.a : model.b, 8), 0.25};
      });
      EXPECT_THAT(grad_of(model.a), Each(2));
      EXPECT_THAT(grad_of(model.b), Each(4));
      EXPECT_FALSE(model.c.grad().is_defined());
      EXPECT_THAT(error_of([&] { ddp.backward({}); }), HasSubstr("call backward_shards()"));
    });
  }
}

TEST(DataParallel, ASharedWeightIsSummedOnce) {
  struct Tied : Heads {
    using Heads::Heads;
    const nn::Parameter again = add_parameter("again", a);
  };
  run_ranks(2, [](ProcessGroup& group) {
    Tied model(group.runtime());
    DataParallel ddp(model, group, {.bucket_bytes = 1});
    EXPECT_EQ(ddp.bucket_count(), 3);
    for (int step = 0; step < 2; ++step) {
      model.zero_grad();
      ddp.backward(chain(model.a, model.b, model.again));
      EXPECT_THAT(grad_of(model.a), Each(4));
    }
  });
}

TEST(DataParallel, RanksThatRunOutOfDataJoinTheOthersSteps) {
  run_ranks(3, [](ProcessGroup& group) {
    Heads model(group.runtime());
    DataParallel ddp(model, group, {.bucket_bytes = 1});
    nn::Sgd optimizer(model.parameters(), {.learning_rate = 1, .momentum = 0.5});
    const auto step = [&](const Variable& loss, double share) {
      optimizer.zero_grad();
      ddp.backward(loss, share);
      optimizer.step();
    };
    // The ranks have 0, 3 and 1 batches: gradients of 2, 1 and 1, and so velocities of 2, 2 and 2.
    for (int i = 0; i < std::array{0, 3, 1}.at(group.rank()); ++i) step(line(model.a, 4), 0.25);
    ddp.join([&] { step({}, 0); });
    EXPECT_THAT(model.a.value().to_vector<float>(), Each(-5));
    EXPECT_THAT(model.b.value().to_vector<float>(), Each(1));

    step(line(model.b, 4), 0.25);  // The next epoch.
    EXPECT_THAT(model.b.value().to_vector<float>(), Each(-2));
    EXPECT_THAT(error_of([&] { ddp.join([] {}); }), HasSubstr("must call backward"));
  });
}

TEST(DataParallel, AHookCannotSpoilTheVotes) {
  run_ranks(2, [](ProcessGroup& group) {
    const auto sevens = [](ProcessGroup&, const Tensor& gradients, int) -> FinishSum {
      return [gradients] { gradients.fill(7); };
    };
    Heads model(group.runtime());
    DataParallel ddp(model, group, {.hook = sevens});
    ddp.backward(line(group.rank() == 0 ? model.a : model.b, 1));
    EXPECT_THAT(grad_of(model.a), Each(7));
    EXPECT_THAT(grad_of(model.b), Each(7));
    EXPECT_FALSE(model.c.grad().is_defined());
  });
}

TEST(DataParallel, EachStepLeavesBuffersAsAsked) {
  run_ranks(2, [](ProcessGroup& group) {
    const auto running_mean = [&](const DataParallel::Options& options) {
      nn::BatchNorm1d model(1, {.momentum = 0.5});
      model.initialize(group.runtime(), 0);
      DataParallel ddp(model, group, options);
      // Shard 0 has three quarters of the batch and a mean of 8, and the last has the rest and 16.
      ddp.backward_shards([&](int64_t shard) {
        if (shard > 0 && shard + 1 < ddp.shard_count()) return ShardLoss{{}, 0};
        const Tensor x = Tensor::full(group.runtime(), {2, 1}, shard == 0 ? 8 : 16);
        return ShardLoss{sum(model(x)), shard == 0 ? 0.75 : 0.25};
      });
      EXPECT_EQ(model.buffers().at("num_batches_tracked").item(), 1);
      return model.buffers().at("running_mean").item();
    };
    EXPECT_EQ(running_mean({}), 5);
    EXPECT_EQ(running_mean({.shards = 5}), 5);
    EXPECT_EQ(running_mean({.accumulate = 2}), 5);
    EXPECT_EQ(running_mean({.buffers = BufferSync::kBroadcast}), 4);
    EXPECT_EQ(running_mean({.buffers = BufferSync::kNone}), group.rank() == 0 ? 4 : 8);
  });
}

TEST(DataParallel, RefusesOptionsThatDoNotGoTogether) {
  run_ranks(2, [](ProcessGroup& group) {
    Heads model(group.runtime());
    const auto refusal = [&](const DataParallel::Options& options) {
      return error_of([&] { DataParallel(model, group, options); });
    };
    EXPECT_THAT(refusal({.shards = 1}), HasSubstr("each rank needs a shard"));
    EXPECT_THAT(refusal({.accumulate = 0}), HasSubstr("`accumulate` must be from 1"));
    EXPECT_THAT(refusal({.shards = 2, .hook = all_reduce_hook}), HasSubstr("hook cannot keep"));
    EXPECT_THAT(refusal({.shards = 2 + group.rank()}), HasSubstr("rank 1 has 'shards 3'"));
  });
}

}  // namespace
}  // namespace coppice::dist
