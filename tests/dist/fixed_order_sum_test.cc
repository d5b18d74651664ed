#include "dist/collectives/fixed_order_sum.h"

#include "dist/ddp/communication_hook.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/types/random.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;

TEST(ShardTree, ARunOfShardsIsCoveredByItsLargestSubtrees) {
  EXPECT_THAT(subtrees_within({0, 5}, 5), ElementsAre(Range{0, 5}));
  EXPECT_THAT(subtrees_within({2, 5}, 5), ElementsAre(Range{2, 3}, Range{3, 5}));
  EXPECT_THAT(subtrees_within({1, 7}, 8),
              ElementsAre(Range{1, 2}, Range{2, 4}, Range{4, 6}, Range{6, 7}));
  EXPECT_THAT(subtrees_within({3, 3}, 8), ElementsAre());
}

std::vector<float> term_of(int64_t shard, int64_t count) {
  Random random(RandomKey(1), shard);
  std::vector<float> values(count);
  for (float& value : values) value = random.uniform() * static_cast<float>(shard % 3 * 50 + 1);
  return values;
}

std::vector<float> sum_by_halves(int64_t begin, int64_t end, int64_t count) {
  if (end - begin == 1) return term_of(begin, count);
  const int64_t middle = (begin + end + 1) / 2;
  std::vector<float> sum = sum_by_halves(begin, middle, count);
  const std::vector<float> right = sum_by_halves(middle, end, count);
  for (int64_t i = 0; i < count; ++i) sum[i] += right[i];
  return sum;
}

void check_sum(ProcessGroup& group, int64_t shards, int64_t count) {
  const Tensor term = Tensor::empty(group.runtime(), {count});
  const FixedOrderSum sum(term, shards, group);
  const Range own = Range{0, shards}.part(group.rank(), group.size());
  for (int64_t shard = own.begin; shard < own.end; ++shard) {
    term.write_bytes(term_of(shard, count).data(), term.bytes());
    shard + 1 < own.end ? sum.set_aside(shard) : sum.start(group).wait();
  }
  EXPECT_TRUE(term.to_vector<float>() == sum_by_halves(0, shards, count))
      << shards << " shards of " << count;
}

TEST(FixedOrderSum, HasTheBitsOfTheTreeForAnyRanksShardsAndSize) {
  const auto body = [](ProcessGroup& group) {
    for (int64_t shards = group.size(); shards <= 13; ++shards) {
      for (const int64_t count : {0, 1, 101}) check_sum(group, shards, count);
    }
    // One rank has an element more than a whole segment.
    if (group.size() == 3) check_sum(group, 5, 3 * 65536 + 1);
  };
  for (int size = 1; size <= 5; ++size) run_ranks(size, body, {}, cpu_device({.threads = 1}));
}

// bf16 holds 256 and 260, but rounds 257 back to 256.
TEST(Bf16Compression, DoesNotRoundAtEachHop) {
  run_ranks(5, [](ProcessGroup& group) {
    for (int large = 0; large < group.size(); ++large) {
      const Tensor gradients = Tensor::full(group.runtime(), {11}, group.rank() == large ? 256 : 1);
      bf16_compression_hook(group, gradients, 0)();
      EXPECT_THAT(gradients.to_vector<float>(), ::testing::Each(260));
    }
    const Tensor gradients = Tensor::full(group.runtime(), {11}, group.rank() == 0 ? 257 : 0);
    bf16_compression_hook(group, gradients, 0)();
    EXPECT_THAT(gradients.to_vector<float>(), ::testing::Each(256));
  });
}

}  // namespace
}  // namespace coppice::dist
