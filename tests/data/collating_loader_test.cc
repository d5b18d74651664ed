#include "data/collating_loader.h"

#include <atomic>

#include "tensor/reference/reference.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

using namespace test;
using Numbers = std::vector<int64_t>;
using Sentences = CollatingLoader<Numbers, Numbers>;

// Its index, one to five times.
Numbers sentence(int64_t index, Random& random) { return Numbers(1 + random.below(5), index); }

Numbers joined(const std::vector<Numbers>& sentences) {
  Numbers words;
  for (const Numbers& each : sentences) words.insert(words.end(), each.begin(), each.end());
  return words;
}

class CollatingLoaderTest : public ::testing::Test {
 protected:
  void TearDown() override { runtime.close(); }

  Runtime runtime{reference_device()};
};

TEST_F(CollatingLoaderTest, ShardsDoNotDependOnWorkersPrefetchOrRanks) {
  const EpochPlan plan{true, RandomKey(3), 2};
  Sampler sampler(22, {.batch_size = 10, .shards = 3});
  sampler.start(plan);
  for (const LoaderOptions& options : {LoaderOptions{0, 1}, {1, 1}, {2, 7}, {5, 2}}) {
    for (int ranks = 1; ranks <= 3; ++ranks) {
      int64_t shard_count = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        Sentences loader(runtime, {22, sentence}, joined, {10, ranks, rank, 3}, options);
        loader.start(plan);
        while (const auto step = loader.next()) {
          EXPECT_EQ(step->global_size, step->step < 2 ? 10 : 2);
          int64_t shard = Range{0, 3}.part(rank, ranks).begin;
          for (const Numbers& words : step->shards) {
            const Range places = sampler.shard_places(step->step, shard++);
            std::vector<Numbers> expected;
            for (int64_t place = places.begin; place < places.end; ++place) {
              Random random = sampler.random_at(place);
              expected.push_back(sentence(sampler.index_at(place), random));
            }
            EXPECT_EQ(words, joined(expected));
            ++shard_count;
          }
        }
      }
      EXPECT_EQ(shard_count, 9);
    }
  }
}

TEST_F(CollatingLoaderTest, RunsAheadByThePrefetchAndNoFurther) {
  std::atomic<int64_t> reads = 0;
  const auto read = [&](int64_t index, Random&) {
    ++reads;
    reads.notify_all();
    return std::make_unique<int64_t>(index);
  };
  CollatingLoader<std::unique_ptr<int64_t>> loader(runtime, {1000, read}, std::identity(), {},
                                                   {.workers = 4, .prefetch = 3});
  loader.start();
  for (int64_t step = 0; step < 20; ++step) {
    for (int64_t seen = reads; seen < step + 3; seen = reads) reads.wait(seen);
    EXPECT_EQ(reads, step + 3);
    EXPECT_EQ(*loader.next()->shards[0][0], step);
  }
}

TEST_F(CollatingLoaderTest, ReportsAFailureAtItsOwnStepAndRestartsAnywhere) {
  const auto read = [](int64_t index, Random&) {
    if (index >= 23 && index < 50) refuse_input("trees.txt: has a loop");
    return Numbers{index};
  };
  for (const int workers : {0, 3}) {
    Sentences loader(runtime, {100, read}, joined, {20}, {.workers = workers, .prefetch = 4});
    loader.start({.first_step = 3});
    loader.next();
    loader.start();
    EXPECT_EQ(loader.next()->size, 20);
    EXPECT_EQ(input_error_of([&] { loader.next(); }), "sample 23: trees.txt: has a loop");
    EXPECT_FALSE(loader.next());
    loader.start({.first_step = 4});
    EXPECT_EQ(loader.next()->shards[0][0], 80);
    EXPECT_FALSE(loader.next());
  }
}

TEST_F(CollatingLoaderTest, MisuseIsANamedError) {
  Sentences loader(runtime, {9, sentence}, [](const auto&) -> Numbers { fail("too long"); }, {});
  EXPECT_THAT(error_of([&] { loader.next(); }), HasSubstr("Call start() first"));
  loader.start();
  EXPECT_EQ(error_of([&] { loader.next(); }), "too long");
  loader.close();
  loader.close();
  EXPECT_THAT(error_of([&] { loader.next(); }), HasSubstr("after it closed"));
  EXPECT_THAT(error_of([&] { Sentences(runtime, {9, sentence}, joined, {}, {1, 0}); }),
              HasSubstr("prefetch"));
}

}  // namespace
}  // namespace coppice::data
