#include "data/loader.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.h"
#include "tensor/reference/reference.h"
#include "tests/data/lazy_device.h"
#include "tests/support/support.h"

namespace coppice::data {
namespace {

using namespace test;
using Numbers = std::vector<int64_t>;

// Each sample holds its own index and one random draw. `meddle` may throw or misuse the sample.
class Counting : public Dataset {
 public:
  using Meddler = std::function<void(int64_t, Sample&)>;
  explicit Counting(int64_t size, Meddler meddle = {}) : size_(size), meddle_(std::move(meddle)) {}

  int64_t size() const override { return size_; }
  std::vector<Field> fields() const override {
    return {{"index", DType::kInt64}, {"draw", DType::kInt64}};
  }
  void get(int64_t index, Random& random, Sample& sample) const override {
    if (meddle_) meddle_(index, sample);
    sample.set("index", index);
    sample.set<int64_t>("draw", random.bits());
  }

 private:
  int64_t size_;
  Meddler meddle_;
};

std::shared_ptr<Dataset> counting(int64_t size, Counting::Meddler meddle = {}) {
  return std::make_shared<Counting>(size, std::move(meddle));
}

Numbers up_to(int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Numbers read_rest(Loader& loader, const std::string& field) {
  Numbers all;
  while (const Batch* batch = loader.next()) {
    for (const int64_t value : batch->tensors.at(field).to_vector<int64_t>()) all.push_back(value);
  }
  return all;
}

Numbers order_of(int64_t count, const EpochPlan& plan) {
  Sampler sampler(count, {});
  sampler.start(plan);
  Numbers order;
  for (int64_t place = 0; place < count; ++place) order.push_back(sampler.index_at(place));
  return order;
}

TEST(Sampler, ShufflesByKeyAndEpoch) {
  const Numbers order = order_of(50, {true, RandomKey(1), 0});
  EXPECT_TRUE(std::ranges::is_permutation(order, up_to(50)));
  EXPECT_EQ(order, order_of(50, {true, RandomKey(1), 0}));
  EXPECT_NE(order, order_of(50, {true, RandomKey(1), 1}));
  EXPECT_NE(order, order_of(50, {true, RandomKey(2), 0}));
  EXPECT_EQ(order_of(50, {}), up_to(50));
}

TEST(Sampler, DrawsEveryPermutationAboutEquallyOften) {
  std::map<Numbers, int> counts;
  for (int epoch = 0; epoch < 6000; ++epoch) ++counts[order_of(3, {true, RandomKey(7), epoch})];
  EXPECT_EQ(counts.size(), 6U);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 100);  // 3.5 deviations.
}

TEST(Sampler, ShardsDoNotDependOnTheRankCount) {
  for (int ranks = 1; ranks <= 4; ++ranks) {
    std::vector<Range> shards;
    for (int64_t step = 0; step < 2; ++step) {
      for (int rank = 0; rank < ranks; ++rank) {
        const Sampler sampler(13, {.batch_size = 10, .ranks = ranks, .rank = rank, .shards = 4});
        for (int64_t i = sampler.own_shards().begin; i < sampler.own_shards().end; ++i) {
          shards.push_back(sampler.shard_places(step, i));
        }
      }
    }
    EXPECT_EQ(shards,
              (std::vector<Range>{
                  {0, 3}, {3, 6}, {6, 8}, {8, 10}, {10, 11}, {11, 12}, {12, 13}, {13, 13}}));
  }
}

// As torchvision's RASampler: a step holds a run of the shuffled samples, each repeated in turn.
TEST(Sampler, RepeatsSamplesWithinAStepButNotSideBySide) {
  const Numbers once = order_of(19, {true, RandomKey(1)});
  Sampler sampler(19, {.batch_size = 8});
  sampler.start({.shuffle = true, .key = RandomKey(1), .repeats = 3});
  const Numbers ranks = {0, 1, 2, 0, 1, 2, 0, 1, /**/ 2, 3, 4, 3, 4, 5, 3, 4, /**/ 5, 5, 6};
  for (int64_t place = 0; place < 19; ++place)
    EXPECT_EQ(sampler.index_at(place), once[ranks[place]]);
  EXPECT_NE(sampler.random_at(0).bits(), sampler.random_at(3).bits());
}

TEST(Sampler, EvensOutALastStepOfUnderHalfABatch) {
  const auto last_steps = [](int64_t samples) {
    Sampler sampler(samples, {.batch_size = 64});
    sampler.start({.evens_last_steps = true});
    return std::vector{sampler.step_places(14), sampler.step_places(15), sampler.step_places(16)};
  };
  EXPECT_EQ(last_steps(1027), (std::vector<Range>{{896, 960}, {960, 994}, {994, 1027}}));
  EXPECT_EQ(last_steps(1056), (std::vector<Range>{{896, 960}, {960, 1024}, {1024, 1056}}));
}

TEST(Sampler, RefusesImpossibleRequests) {
  EXPECT_THAT(error_of([] { Sampler(5, {.batch_size = 0}); }), HasSubstr("must be positive"));
  EXPECT_THAT(error_of([] { Sampler(5, {.ranks = 2, .rank = 2}); }), HasSubstr("no rank 2"));
  EXPECT_THAT(error_of([] { Sampler(5, {.ranks = 3, .shards = 2}); }), HasSubstr("as many shards"));
  EXPECT_THAT(error_of([] { Sampler(5, {}).start({.first_step = 6}); }), HasSubstr("at step 6"));
}

class LoaderTest : public ::testing::Test {
 protected:
  void TearDown() override { runtime.close(); }

  // One field of a whole epoch, gathered from all ranks and put in the global order.
  Numbers gather(int64_t count, const std::string& field, int ranks, const LoaderOptions& options,
                 const EpochPlan& plan) {
    Numbers by_place(count, -1);
    for (int rank = 0; rank < ranks; ++rank) {
      Loader loader(runtime, counting(count), {10, ranks, rank}, options);
      loader.start(plan);
      while (const Batch* batch = loader.next()) {
        std::ranges::copy(batch->tensors.at(field).to_vector<int64_t>(),
                          by_place.begin() + batch->first_place);
      }
    }
    return by_place;
  }

  Runtime runtime{reference_device()};
};

// A sampler that pads its shards makes one checkpoint score differently for each rank count.
TEST_F(LoaderTest, EvaluationSeesEachSampleOnceOnAnyRankCount) {
  for (const auto& [count, steps] : {std::pair{101, 7}, {3, 1}, {32, 2}, {0, 0}}) {
    for (int ranks = 1; ranks <= 4; ++ranks) {
      Numbers seen;
      for (int rank = 0; rank < ranks; ++rank) {
        Loader loader(runtime, counting(count), {.batch_size = 16, .ranks = ranks, .rank = rank});
        EXPECT_EQ(loader.step_count(), steps);
        loader.start();
        int step = 0;
        for (; const Batch* batch = loader.next(); ++step) {
          EXPECT_EQ(batch->step, step);
          EXPECT_EQ(batch->global_size, std::min(16, count - 16 * step));
          EXPECT_LT(std::abs(batch->size * ranks - batch->global_size), ranks);
          EXPECT_EQ(batch->tensors.at("index").to_vector<int64_t>(), batch->indices);
          seen.insert(seen.end(), batch->indices.begin(), batch->indices.end());
        }
        EXPECT_EQ(step, steps);
      }
      std::ranges::sort(seen);
      EXPECT_EQ(seen, up_to(count)) << ranks << " ranks";
    }
  }
}

TEST_F(LoaderTest, BatchesDoNotDependOnWorkersPrefetchOrRanks) {
  const EpochPlan plan{true, RandomKey(3), 2};
  const Numbers draws = gather(47, "draw", 1, {.workers = 0}, plan);
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), 47U);
  for (const LoaderOptions& options : {LoaderOptions{0, 1}, {1, 1}, {2, 7}, {5, 2}}) {
    for (int ranks = 1; ranks <= 3; ++ranks) {
      EXPECT_EQ(gather(47, "index", ranks, options, plan), order_of(47, plan));
      EXPECT_EQ(gather(47, "draw", ranks, options, plan), draws);
    }
  }
}

TEST_F(LoaderTest, GivesTheRowsOfEachOwnedShard) {
  Loader loader(runtime, counting(13), {.batch_size = 10, .ranks = 2, .rank = 1, .shards = 4});
  loader.start();
  EXPECT_THAT(loader.next()->shards, ElementsAre(Range{0, 2}, Range{2, 4}));
  const Batch* last = loader.next();
  EXPECT_THAT(last->shards, ElementsAre(Range{0, 1}, Range{1, 1}));
  EXPECT_EQ(last->first_place, 12);
}

TEST_F(LoaderTest, RestartsAtAnyStepAfterLeavingEarly) {
  Loader loader(runtime, counting(45), {.batch_size = 10}, {.workers = 3});
  loader.start({true, RandomKey(5), 1});
  const Numbers whole = read_rest(loader, "draw");
  for (int step = 0; step <= 5; ++step) {
    loader.start({true, RandomKey(6), 0});
    for (int i = 0; i < step; ++i) loader.next();
    loader.start({true, RandomKey(5), 1, step});
    EXPECT_EQ(read_rest(loader, "draw"),
              Numbers(whole.begin() + std::min(10 * step, 45), whole.end()));
    EXPECT_EQ(loader.next(), nullptr);
  }
}

TEST_F(LoaderTest, ReportsTheEarliestFailureAtItsOwnStep) {
  const auto dataset = counting(100, [](int64_t index, Sample&) {
    if (index >= 23 && index < 50) refuse_input("cat.jpg: is damaged");
  });
  for (const int workers : {0, 1, 4}) {
    Loader loader(runtime, dataset, {.batch_size = 20}, {.workers = workers});
    loader.start();
    EXPECT_EQ(loader.next()->size, 20);
    EXPECT_EQ(input_error_of([&] { loader.next(); }), "sample 23: cat.jpg: is damaged");
    EXPECT_EQ(loader.next(), nullptr);
    loader.start({.first_step = 3});
    EXPECT_EQ(read_rest(loader, "index").size(), 40U);
  }
}

// Samples 2, 3 and 8 to 12 are damaged, and say so after writing something.
std::shared_ptr<Dataset> partly_damaged() {
  return counting(13, [](int64_t index, Sample& sample) {
    sample.set<int64_t>("index", -1);
    if (index == 2 || index == 3 || index >= 8) refuse_fmt("{}.jpg: is damaged", index);
  });
}

TEST_F(LoaderTest, DropsBadSamplesFromTheirShards) {
  for (const int workers : {0, 3}) {
    std::vector<std::string> causes;
    Loader loader(runtime, partly_damaged(), {.batch_size = 9, .shards = 3},
                  {workers, 2, OnBadSample::kDrop,
                   [&](const SkippedSample& sample) { causes.push_back(sample.cause); }});
    loader.start();
    const Batch* batch = loader.next();
    EXPECT_THAT(batch->indices, ElementsAre(0, 1, 4, 5, 6, 7));
    EXPECT_EQ(batch->tensors.at("index").to_vector<int64_t>(), batch->indices);
    EXPECT_THAT(batch->shards, ElementsAre(Range{0, 2}, Range{2, 4}, Range{4, 6}));
    EXPECT_THAT(causes, ElementsAre("2.jpg: is damaged", "3.jpg: is damaged", "8.jpg: is damaged"));
    EXPECT_EQ(loader.next()->size, 0);
    EXPECT_EQ(loader.skipped_count(), 7);
    loader.start();
    EXPECT_EQ(loader.skipped_count(), 0);
  }
}

TEST_F(LoaderTest, ReplacesBadSamplesTheSameWayOnAnyWorkersAndRanks) {
  std::set<std::pair<Numbers, int64_t>> outcomes;
  for (const int workers : {0, 3}) {
    for (const int ranks : {1, 2, 3}) {
      Numbers seen;
      int64_t skipped = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        Loader loader(runtime, partly_damaged(), {13, ranks, rank},
                      {workers, 2, OnBadSample::kReplace});
        loader.start();
        const Batch* batch = loader.next();
        EXPECT_EQ(batch->tensors.at("index").to_vector<int64_t>(), batch->indices);
        seen.insert(seen.end(), batch->indices.begin(), batch->indices.end());
        skipped += loader.skipped_count();
      }
      EXPECT_EQ(seen.size(), 13U);
      EXPECT_THAT(seen, ::testing::Each(::testing::AnyOf(0, 1, 4, 5, 6, 7)));
      EXPECT_GE(skipped, 7);
      outcomes.emplace(seen, skipped);
    }
  }
  EXPECT_EQ(outcomes.size(), 1U);
}

TEST_F(LoaderTest, SkipsNeitherBugsNorAWholeDataset) {
  const auto error_from = [&](Counting::Meddler meddle) {
    Loader loader(runtime, counting(1, std::move(meddle)), {},
                  {.on_bad_sample = OnBadSample::kReplace});
    loader.start();
    return error_of([&] { loader.next(); });
  };
  EXPECT_EQ(error_from([](int64_t, Sample&) { fail("a bug"); }), "sample 0: a bug");
  EXPECT_THAT(error_from([](int64_t, Sample&) { refuse_input("a.jpg: is empty."); }),
              HasSubstr("a.jpg: is empty. That makes 100 bad samples in a row"));
}

TEST_F(LoaderTest, NamesMistakesInADataset) {
  const auto error_from = [&](std::shared_ptr<Dataset> dataset) {
    return error_of([&] {
      Loader loader(runtime, dataset, {});
      loader.start();
      loader.next();
    });
  };
  EXPECT_THAT(error_from(counting(1, [](int64_t, Sample& sample) { sample.set("label", 1.0F); })),
              HasSubstr("sample 0: there is no field 'label'"));
  EXPECT_THAT(error_from(counting(1, [](int64_t, Sample& sample) { sample.set("draw", 1.0F); })),
              HasSubstr("field 'draw' is int64, not fp32"));
  EXPECT_THAT(error_from(counting(1, [](int64_t, Sample&) { throw 7; })),
              HasSubstr("not a std::exception"));

  struct WithExtraField : Counting {
    explicit WithExtraField(std::string field) : Counting(1), name(std::move(field)) {}
    std::vector<Field> fields() const override {
      return {{"index", DType::kInt64}, {"draw", DType::kInt64}, {name}};
    }
    std::string name;
  };
  EXPECT_THAT(error_from(std::make_shared<WithExtraField>("x")), HasSubstr("not write field 'x'"));
  EXPECT_THAT(error_from(std::make_shared<WithExtraField>("draw")), HasSubstr("two fields"));
}

TEST_F(LoaderTest, CarriesAnyDtypeAndZeroesWhatIsSkipped) {
  struct OneHot : Dataset {
    int64_t size() const override { return 3; }
    std::vector<Field> fields() const override {
      return {{"hot", DType::kBool, {3}}, {"half", DType::kBFloat16}};
    }
    void get(int64_t index, Random&, Sample& sample) const override {
      sample.values<bool>("hot")[index] = true;
      sample.set("half", BFloat16(static_cast<float>(index) / 2));
    }
  };
  Loader loader(runtime, std::make_shared<OneHot>(), {}, {.prefetch = 1});
  loader.start();
  loader.next();
  loader.next();
  const NamedTensors& reused = loader.next()->tensors;
  EXPECT_EQ(reused.at("hot").shape(), (Shape{1, 3}));
  EXPECT_THAT(reused.at("hot").to_vector<uint8_t>(), ElementsAre(0, 0, 1));
  EXPECT_EQ(reused.at("half").item(), 1);
}

TEST_F(LoaderTest, TakesEverythingAtOnceAndGivesItBack) {
  const Balance before = runtime.ledger().balance();
  Loader loader(runtime, counting(1000), {.batch_size = 32}, {.workers = 3, .prefetch = 2});
  const Balance open = runtime.ledger().balance();
  EXPECT_EQ(open[Resource::kThreads] - before[Resource::kThreads], 3);
  // Three slots, which the workers write in place, of 32 rows of two 8-byte fields.
  EXPECT_EQ(open[Purpose::kBatches], 3 * 32 * 2 * 8);
  for (int epoch = 0; epoch < 2; ++epoch) {
    loader.start({.shuffle = true, .epoch = epoch});
    while (loader.next() != nullptr) ASSERT_EQ(runtime.ledger().balance(), open);
  }
  loader.start();
  loader.next();
  loader.close();
  loader.close();
  EXPECT_EQ(runtime.ledger().balance().without_caches(), before.without_caches());
  EXPECT_THAT(error_of([&] { loader.next(); }), HasSubstr("after it closed"));
}

TEST_F(LoaderTest, MisuseIsANamedError) {
  EXPECT_THAT(error_of([&] { Loader(runtime, nullptr, {}); }), HasSubstr("null"));
  EXPECT_THAT(error_of([&] { Loader(runtime, counting(1), {}, {-1}); }), HasSubstr("workers"));
  EXPECT_THAT(error_of([&] { Loader(runtime, counting(1), {}, {1, 0}); }), HasSubstr("prefetch"));
  Loader loader(runtime, counting(9), {});
  EXPECT_THAT(error_of([&] { loader.next(); }), HasSubstr("Call start() first"));
  loader.start();
  EXPECT_THAT(error_of([&] { runtime.close(); }), HasSubstr("still alive"));
  EXPECT_THAT(error_of([&] { loader.next(); }), HasSubstr("after its Runtime closed"));
}

TEST(LoaderOnAnAsynchronousDevice, ComputeWaitsForTheUpload) {
  Runtime runtime(lazy_device);
  Loader loader(runtime, counting(20), {.batch_size = 4});
  loader.start();
  EXPECT_EQ(read_rest(loader, "index"), up_to(20));
}

TEST(LoaderOnAnAsynchronousDevice, NeverReusesASlotTooSoon) {
  for (const int workers : {0, 2}) {
    Runtime runtime(lazy_device);
    const Tensor seen = Tensor::zeros(runtime, {44}, {.dtype = DType::kInt64});
    Loader loader(runtime, counting(40), {.batch_size = 4}, {.workers = workers, .prefetch = 1});
    loader.start({.first_step = 9});
    seen.slice(0, 40, 44).copy_from(loader.next()->tensors.at("index"));
    loader.start();
    while (const Batch* batch = loader.next()) {
      const int64_t place = batch->first_place;
      seen.slice(0, place, place + 4).copy_from(batch->tensors.at("index"));
    }
    loader.close();
    Numbers expected = up_to(40);
    expected.insert(expected.end(), {36, 37, 38, 39});
    EXPECT_EQ(seen.to_vector<int64_t>(), expected);
  }
}

TEST(LoaderOnAnAsynchronousDevice, WaitsForWorkQueuedOnItsMemoryBeforeItBegan) {
  Runtime runtime(lazy_device);
  Tensor::full(runtime, {4}, -1, {.dtype = DType::kInt64});
  Loader loader(runtime, counting(12), {.batch_size = 4}, {.workers = 0, .prefetch = 1});
  loader.start();
  const Tensor first = loader.next()->tensors.at("index");
  runtime.stream(StreamRole::kCopy).synchronize();
  EXPECT_EQ(first.to_vector<int64_t>(), up_to(4));
}

}  // namespace
}  // namespace coppice::data
