// Lesson 1: an all-reduce by hand, from nothing but send and receive. See docs/lessons/ring.md.

#include "apps/lessons/solutions/ring.h"

using namespace coppice;

namespace {

constexpr int kRanks = 4;

void work(dist::ProcessGroup& group) {
  // Rank r's term is 10^r, so the digits of a sum say whose terms it holds.
  const Tensor data = Tensor::full(group.runtime(), {kRanks, 1}, std::pow(10, group.rank()));
  const Tensor expected = data.clone();
  int round = 0;
  const auto show = [&] {
    const std::vector<int64_t> all = group.all_gather(data).to_vector<int64_t>();
    for (size_t i = 0; i < all.size() && group.rank() == 0; ++i) {
      std::cout << round << ',' << i / kRanks << ',' << i % kRanks << ',' << all[i] << '\n';
    }
    ++round;
  };
  lesson::ring_all_reduce(group.rank(), data, [&](const Tensor& outgoing, const Tensor& incoming) {
    show();
    group.send_receive(outgoing, (group.rank() + 1) % kRanks, incoming,
                       (group.rank() + kRanks - 1) % kRanks);
  });
  show();

  group.all_reduce(expected);
  if (data.to_vector<float>() != expected.to_vector<float>()) fail("the ring's sum is wrong");
}

}  // namespace

int main() {
  std::cout << "round,rank,chunk,sum\n";
  return lesson::run([] { lesson::on_ranks(kRanks, {}, work); });
}
