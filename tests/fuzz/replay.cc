#include <gtest/gtest.h>

#include "tensor/types/random.h"
#include "tests/fuzz/fuzz_target.h"

namespace coppice::fuzz {
namespace {

constexpr int kTrials = 3000;

void mutate(std::string& input, Random& random) {
  // Headers and indexes lie at the ends.
  const int64_t size = std::ssize(input);
  const int64_t distance = random.below(1 + random.below(size));
  const int64_t at = random.below(2) == 0 ? distance : size - 1 - distance;
  switch (random.below(8)) {
    case 0: input.erase(at + 1, 1 + random.below(size)); break;
    case 1: input.insert(at, input.substr(random.below(size), 16)); break;
    case 2: input.replace(at, 4, 4, random.below(2) == 0 ? '\0' : '\xff'); break;
    case 3: input[0] = static_cast<char>(random.bits()); break;
    case 4: input[at] = static_cast<char>(input[at] + 1); break;
    default: input[at] = static_cast<char>(random.bits());
  }
}

TEST(Fuzz, SeedsAreAccepted) {
  for (const std::string& seed : seeds()) read(seed);
}

TEST(Fuzz, MutantsAreAcceptedOrRefusedAsBadInput) {
  const std::vector<std::string> originals = seeds();
  int accepted = 0;
  int refused = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    Random random(RandomKey(1), trial);
    const std::string& original = originals[trial % originals.size()];
    std::string input = original;
    for (int64_t edits = 1 + random.below(3); edits > 0; --edits) mutate(input, random);
    if (input.substr(1) == original.substr(1)) continue;
    ASSERT_NO_THROW(++(is_accepted(input) ? accepted : refused)) << "trial " << trial;
  }
  // Otherwise the mutants die at a checksum, or never reach a check.
  EXPECT_GT(accepted, kTrials / 100);
  EXPECT_GT(refused, kTrials / 100);
}

}  // namespace
}  // namespace coppice::fuzz
