// Lesson 1: an all-reduce by hand, from nothing but send and receive. See docs/lessons/ring.md.

#include "apps/lessons/lesson.h"

using namespace coppice;

namespace {

constexpr int kRanks = 4;

// `data` has a row, or chunk, for each rank. `show` is called after each round.
void ring_all_reduce(dist::ProcessGroup& group, const Tensor& data,
                     const std::function<void()>& show) {
  const int rank = group.rank();
  const int next = (rank + 1) % kRanks;
  const int previous = (rank + kRanks - 1) % kRanks;
  const auto chunk = [&](int index) { return data.select(0, (index + 2 * kRanks) % kRanks); };
  const Tensor inbox = chunk(0).clone();

  // Reduce-scatter: each chunk goes once round the ring, and every rank adds its own term.
  for (int round = 1; round < kRanks; ++round) {
    group.send_receive(chunk(rank - round), next, inbox, previous);
    chunk(rank - round - 1).add_in_place(inbox);
    show();
  }
  // Now rank r has all of chunk r. All-gather: the finished chunks go round once more.
  for (int round = 0; round < kRanks - 1; ++round) {
    group.send_receive(chunk(rank - round), next, chunk(rank - round - 1), previous);
    show();
  }
}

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
  show();
  ring_all_reduce(group, data, show);

  group.all_reduce(expected);
  if (data.to_vector<float>() != expected.to_vector<float>()) fail("the ring's sum is wrong");
}

}  // namespace

int main() {
  std::cout << "round,rank,chunk,sum\n";
  return lesson::run([] { lesson::on_ranks(kRanks, {}, work); });
}
