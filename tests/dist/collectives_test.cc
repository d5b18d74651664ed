#include <atomic>
#include <latch>
#include <utility>

#include "dist/collectives/agreement.h"
#include "dist/collectives/ring.h"
#include "dist/parallelism/group_sum.h"
#include "tensor/captured_step.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;

// Element i is (i % 101) * scale + shift: exact in every summable dtype but bf16.
std::vector<int64_t> pattern(int64_t count, int64_t scale, int64_t shift) {
  std::vector<int64_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = i % 101 * scale + shift;
  return values;
}

Tensor pattern_of_rank(ProcessGroup& group, int64_t count, DType dtype = DType::kInt64) {
  return Tensor::from(group.runtime(), {count}, pattern(count, group.rank() + 1, group.rank()))
      .to(dtype);
}

std::vector<int64_t> sum_of_patterns(int64_t count, int ranks) {
  return pattern(count, ranks * (ranks + 1) / 2, ranks * (ranks - 1) / 2);
}

class Collectives : public ::testing::TestWithParam<std::tuple<int, TransportKind>> {
 protected:
  // As int64, 150,001 elements overflow a shared-memory pipe.
  static constexpr std::array<int64_t, 6> kCounts = {0, 1, 3, 60, 1009, 150'001};

  void run(const std::function<void(ProcessGroup&)>& body) {
    run_ranks(std::get<0>(GetParam()), body, {.transport = std::get<1>(GetParam())});
  }
};

INSTANTIATE_TEST_SUITE_P(, Collectives,
                         ::testing::Combine(::testing::Range(1, 6),
                                            ::testing::Values(TransportKind::kSharedMemory,
                                                              TransportKind::kTcp)));

TEST_P(Collectives, AllReduceSums) {
  run([](ProcessGroup& group) {
    const auto check = [&group](int64_t count, DType dtype) {
      const Tensor tensor = pattern_of_rank(group, count, dtype);
      group.all_reduce(tensor);
      EXPECT_TRUE(tensor.to_vector<int64_t>() == sum_of_patterns(count, group.size()))
          << count << ' ' << to_string(dtype);
    };
    for (const int64_t count : {0, 1, 3, 60, 1009}) {
      for (const DType dtype : {DType::kInt64, DType::kFloat32, DType::kFloat64}) {
        check(count, dtype);
      }
    }
    // Some chunks fill exactly one segment, and the first spills one element into a second.
    check(65'536 * group.size() + 1, DType::kInt64);
  });
}

TEST_P(Collectives, AllGatherStacksInOrderOfRank) {
  run([](ProcessGroup& group) {
    for (const int64_t count : kCounts) {
      const Tensor rows = group.all_gather(pattern_of_rank(group, count));
      ASSERT_EQ(rows.shape(), (Shape{group.size(), count}));
      for (int rank = 0; rank < group.size(); ++rank) {
        EXPECT_TRUE(rows.select(0, rank).to_vector<int64_t>() == pattern(count, rank + 1, rank))
            << count;
      }
    }
  });
}

TEST_P(Collectives, BroadcastCopiesTheRoot) {
  run([](ProcessGroup& group) {
    for (const int root : {0, group.size() / 2, group.size() - 1}) {
      for (const int64_t count : kCounts) {
        const Tensor tensor = pattern_of_rank(group, count);
        group.broadcast(tensor, root);
        EXPECT_TRUE(tensor.to_vector<int64_t>() == pattern(count, root + 1, root)) << count;
      }
    }
  });
}

TEST_P(Collectives, ReduceScatterGivesEachRankItsRow) {
  run([](ProcessGroup& group) {
    for (const int64_t width : {0, 1, 7}) {
      const int64_t count = width * group.size();
      const Tensor rows = pattern_of_rank(group, count).reshape({group.size(), width});
      const std::vector<int64_t> sums = sum_of_patterns(count, group.size());
      const auto own = sums.begin() + width * group.rank();
      EXPECT_EQ(group.reduce_scatter(rows).to_vector<int64_t>(), std::vector(own, own + width));
      EXPECT_EQ(rows.to_vector<int64_t>(), pattern(count, group.rank() + 1, group.rank()));
    }
  });
}

TEST_P(Collectives, TensorsPassRoundACircleInPlace) {
  run([](ProcessGroup& group) {
    const int size = group.size();
    if (size == 1) return;
    const int before = (group.rank() + size - 1) % size;
    for (const int64_t count : kCounts) {
      const Tensor tensor = pattern_of_rank(group, count);
      group.send_receive(tensor, (group.rank() + 1) % size, tensor, before);
      EXPECT_TRUE(tensor.to_vector<int64_t>() == pattern(count, before + 1, before)) << count;
    }
  });
}

TEST_P(Collectives, TwoRanksSendAndReceiveWhileTheRestWaitInACollective) {
  run([](ProcessGroup& group) {
    const int last = group.size() - 1;
    for (const int64_t count : kCounts) {
      const Tensor tensor = pattern_of_rank(group, count);
      if (last > 0 && group.rank() == last) group.send(tensor, 0);
      if (last > 0 && group.rank() == 0) group.receive(tensor, last);
      const int source = group.rank() == 0 ? last : group.rank();
      EXPECT_TRUE(tensor.to_vector<int64_t>() == pattern(count, source + 1, source)) << count;
      group.barrier();
    }
  });
}

TEST_P(Collectives, BarrierWaitsForEveryRank) {
  std::atomic<int> arrivals = 0;
  run([&arrivals](ProcessGroup& group) {
    for (int round = 1; round <= 300; ++round) {
      ++arrivals;
      group.barrier();
      EXPECT_GE(arrivals, round * group.size());
    }
  });
}

TEST_P(Collectives, ACapturedAllReduceReplays) {
  run([](ProcessGroup& group) {
    const Tensor input = Tensor::zeros(group.runtime(), {5}, {DType::kBFloat16});
    const Tensor total = Tensor::zeros(group.runtime(), {5});
    CapturedStep step(group.runtime(), [&] {
      const Tensor sum = input.clone();
      group.all_reduce(sum);
      total.add_in_place(sum);
    });
    EXPECT_EQ(total.to_vector<float>(), std::vector<float>(5, 0));
    for (const int scale : {1, 2, 4}) {
      input.fill(scale * (group.rank() + 1));
      step.replay();
      group.barrier();
    }
    const int expected = 7 * group.size() * (group.size() + 1) / 2;
    EXPECT_EQ(total.to_vector<float>(), std::vector<float>(5, expected));
  });
}

TEST(AllReduce, MovesChunksLargerThanAnyBuffer) {
  for (const TransportKind transport : {TransportKind::kSharedMemory, TransportKind::kTcp}) {
    const auto body = [](ProcessGroup& group) {
      constexpr int64_t kCount = 1'500'001;
      const Tensor tensor = pattern_of_rank(group, kCount);
      group.all_reduce(tensor);
      EXPECT_TRUE(tensor.to_vector<int64_t>() == sum_of_patterns(kCount, 2));
    };
    run_ranks(2, body, {.transport = transport});
  }
}

std::vector<std::vector<float>> random_terms(ProcessGroup& group, int64_t count) {
  std::vector<std::vector<float>> terms(group.size());
  for (int rank = 0; rank < group.size(); ++rank) {
    terms[rank] = random_tensor(group.runtime(), {count}, rank).to_vector<float>();
  }
  return terms;
}

void expect_sum(ProcessGroup& group, const std::vector<float>& own,
                const std::vector<float>& expected) {
  for (const bool in_background : {false, true}) {
    const Tensor tensor = Tensor::from(group.runtime(), {std::ssize(own)}, own);
    in_background ? group.start_all_reduce(tensor).wait() : group.all_reduce(tensor);
    EXPECT_TRUE(tensor.to_vector<float>() == expected);
  }
}

TEST(AllReduce, TheRingAddsInTheStatedOrderOverEitherTransport) {
  for (const TransportKind transport : {TransportKind::kSharedMemory, TransportKind::kTcp}) {
    const auto body = [](ProcessGroup& group) {
      const auto terms = random_terms(group, 10'000);
      std::vector<float> expected(10'000);
      for (int i = 0; i < 10'000; ++i) {
        for (int hop = 1; hop <= 4; ++hop) expected[i] += terms[(i / 2'500 + hop) % 4][i];
      }
      expect_sum(group, terms[group.rank()], expected);
    };
    run_ranks(4, body, {.transport = transport});
  }
}

// Notes what the ring asks for, and whether a slice that was sent ahead is changed before it goes.
struct Recorder : Transport {
  void send_receive(Stream&, const View& outgoing, int, const View& incoming, int) override {
    calls += 'T';
    if (ahead.data != nullptr) {
      EXPECT_EQ(outgoing.data, std::exchange(ahead, {}).data);
      EXPECT_EQ(*outgoing.as<float>(), first_ahead);
    }
    std::fill_n(incoming.as<float>(), incoming.count(), 1);
    last_summed = sums->to_vector<float>();
  }
  void send_ahead(Stream&, const View& outgoing, int) override {
    calls += 'A';
    ahead = outgoing;
    first_ahead = *outgoing.as<float>();
    EXPECT_TRUE(sums->to_vector<float>() == last_summed) << "the sum came first";
  }

  const Tensor* sums = nullptr;
  std::string calls;
  View ahead;
  float first_ahead = 0;
  std::vector<float> last_summed;
};

TEST(Ring, SendsTheNextSegmentBeforeItSumsUnlessThatNeedsTheSum) {
  Runtime runtime(reference_device());
  const Tensor scratch = Tensor::empty(runtime, {2});
  for (const auto& [count, calls] : {std::pair{12, "TATATAT"}, std::pair{6, "TT"}}) {
    const Tensor sums = Tensor::zeros(runtime, {count});
    Recorder recorder;
    recorder.sums = &sums;
    Ring(runtime.stream(), recorder, 0, 3, scratch).reduce_scatter(sums);
    EXPECT_EQ(recorder.calls, calls);
  }
}

TEST(AllReduce, SmallTensorsAddInPairs) {
  for (const TransportKind transport : {TransportKind::kSharedMemory, TransportKind::kTcp}) {
    const auto body = [](ProcessGroup& group) {
      const auto t = random_terms(group, 8'192);
      std::vector<float> expected(8'192);
      for (int i = 0; i < 8'192; ++i) {
        expected[i] = ((t[0][i] + t[4][i]) + (t[1][i] + t[5][i])) + (t[2][i] + t[3][i]);
      }
      expect_sum(group, t[group.rank()], expected);
    };
    run_ranks(6, body, {.transport = transport});
  }
}

TEST(EveryCollective, IsRightOnOneToSixteenRanks) {
  for (int ranks = 1; ranks <= 16; ++ranks) {
    run_ranks(ranks, [](ProcessGroup& group) {
      const int size = group.size();
      for (const int64_t count : {0, 1, 17, 4'099}) {  // The last is too large for doubling.
        const Tensor sum = pattern_of_rank(group, count);
        group.all_reduce(sum);
        EXPECT_TRUE(sum.to_vector<int64_t>() == sum_of_patterns(count, size));
        const Tensor copy = pattern_of_rank(group, count);
        group.broadcast(copy, size - 1);
        EXPECT_TRUE(copy.to_vector<int64_t>() == pattern(count, size, size - 1));
        // Row r is rank r's pattern on every rank.
        const Tensor row = group.reduce_scatter(group.all_gather(pattern_of_rank(group, count)));
        EXPECT_TRUE(row.to_vector<int64_t>() ==
                    pattern(count, (group.rank() + 1) * size, group.rank() * size));
      }
    });
  }
}

// 256 + 1 is 256 in bf16, so rounding at each hop would lose every 1 that comes after the 256.
TEST(AllReduce, SumsBFloat16InFloat32) {
  run_ranks(5, [](ProcessGroup& group) {
    for (int large = 0; large < 5; ++large) {
      const Tensor tensor = Tensor::full(group.runtime(), {5, 2}, group.rank() == large ? 256 : 1,
                                         {DType::kBFloat16});
      EXPECT_THAT(group.reduce_scatter(tensor).to_vector<float>(), ElementsAre(260, 260));
      group.all_reduce(tensor);
      EXPECT_EQ(tensor.to_vector<float>(), std::vector<float>(10, 260));
    }
  });
}

TEST(Work, RunsInTheBackgroundAndKeepsItsTensorAlive) {
  std::latch started(1);
  run_ranks(2, [&started](ProcessGroup& group) {
    Runtime& runtime = group.runtime();
    // Rank 1 begins only once rank 0's calls have returned.
    if (group.rank() == 1) started.wait();
    const Tensor kept = Tensor::full(runtime, {3}, group.rank() + 1);
    Work first = group.start_all_reduce(kept);
    Work second = group.start_all_reduce(Tensor::zeros(runtime, {8}, {.purpose = Purpose::kMasks}));
    if (group.rank() == 0) started.count_down();
    first.wait();
    EXPECT_THAT(kept.to_vector<float>(), ElementsAre(3, 3, 3));
    EXPECT_EQ(runtime.ledger().balance()[Purpose::kMasks], 32);
    second.wait();
    second.wait();
    EXPECT_EQ(runtime.ledger().balance()[Purpose::kMasks], 0);
  });
}

TEST(RingPlan, MatchesASchedulePlannedByHand) {
  // Seven elements on three ranks: chunks [0, 3), [3, 5) and [5, 7).
  EXPECT_EQ(plan_reduce_scatter(7, 0, 3, 2),
            (RingPlan{{{5, 7}, {3, 5}}, {{7, 7}, {5, 5}}, {{3, 5}, {0, 2}}, {{5, 5}, {2, 3}}}));
  EXPECT_EQ(plan_all_gather(7, 0, 3), (RingPlan{{{0, 3}, {5, 7}}, {{5, 7}, {3, 5}}}));
  EXPECT_EQ(plan_broadcast(3, 1, 3, 0, 2),
            (RingPlan{{{0, 0}, {0, 2}}, {{0, 2}, {2, 3}}, {{2, 3}, {3, 3}}}));
}

TEST(GroupSum, SumsIntegersBeyondADoublesPrecision) {
  run_ranks(3, [](ProcessGroup& group) {
    constexpr int64_t kLarge = (int64_t{1} << 60) + 1;
    std::vector<int64_t> values = {group.rank(), kLarge};
    GroupSum(group).sum(values);
    EXPECT_THAT(values, ElementsAre(3, 3 * kLarge));
  });
}

TEST(RequireSameOnAllRanks, QuotesTheFirstLineThatDiffers) {
  run_ranks(3, [](ProcessGroup& group) {
    require_same_on_all_ranks(group, "a long text", std::string(6 << 20, 'x'));
    const std::string value = group.rank() == 2 ? "same\nfc 7\nend" : "same\nfc 8\nend";
    EXPECT_EQ(error_of([&] { require_same_on_all_ranks(group, "the masks", value); }),
              "the masks: the ranks differ. Rank 0 has 'fc 8', but rank 2 has 'fc 7'.");
    group.barrier();
  });
}

}  // namespace
}  // namespace coppice::dist
