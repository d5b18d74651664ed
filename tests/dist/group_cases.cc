#include "tests/dist/group_cases.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "tensor/captured_step.h"

namespace coppice::test {
namespace {

using dist::ProcessGroup;
using dist::ReduceOp;
using dist::Work;

void expect(const char* what, const Tensor& actual, const std::vector<float>& expected) {
  if (actual.to_vector<float>() != expected) fail_fmt("{} is wrong: {}", what, to_string(actual));
}

void expect_all(const char* what, const Tensor& actual, double value) {
  if (allclose(actual, Tensor::full(actual.runtime(), {}, value), {.rtol = 0, .atol = 0})) return;
  fail_fmt("{} is not {}: {}", what, value, to_string(actual));
}

}  // namespace

void check_split(ProcessGroup& world) {
  Runtime& runtime = world.runtime();
  const int rank = world.rank();
  const int rows = world.size() / 2;
  const int row_sum = rank + (rank ^ 1);
  ProcessGroup row = world.split(rank / 2);
  ProcessGroup column = world.split(rank % 2, -rank);  // From the bottom up.
  std::vector<float> column_ranks;
  for (int at = rows - 1; at >= 0; --at)
    column_ranks.push_back(static_cast<float>(2 * at + rank % 2));
  const auto own = [&](int64_t count) { return Tensor::full(runtime, {count}, rank); };

  expect("a column's all_gather", column.all_gather(own(1)), column_ranks);
  expect(
      "world_ranks()",
      Tensor::from(runtime, {rows},
                   std::vector<int64_t>(column.world_ranks().begin(), column.world_ranks().end())),
      column_ranks);
  for (const int64_t count : {3, 20'001}) {
    const Tensor sum = own(count);
    Work work = row.start_all_reduce(sum);
    // The rows make different numbers of calls.
    for (int call = 0; call < rank / 2; ++call) row.barrier();
    work.wait();
    expect_all("a row's sum", sum, row_sum);
    column.all_reduce(sum);
    expect_all("the sum of the rows", sum, world.size() * (world.size() - 1) / 2.0);
  }
  const Tensor copy = own(5);
  column.broadcast(copy, 0);
  expect_all("a column's broadcast", copy, column_ranks[0]);
  row.send_receive(own(5), 1 - row.rank(), copy, 1 - row.rank());
  expect_all("a row's swap", copy, rank ^ 1);
  if (row.all_gather_text("ranks", std::to_string(rank))[1] != std::to_string(rank | 1)) {
    fail("a row's all_gather_text is wrong");
  }

  ProcessGroup nested = column.split(0, rank);  // From the top down again.
  std::ranges::reverse(column_ranks);
  expect("a nested all_gather", nested.all_gather(own(1)), column_ranks);

  const Tensor total = own(2);
  CapturedStep step(runtime, [&] { row.all_reduce(total); });
  step.replay();
  step.replay();
  expect_all("a row's replayed sum", total, 2 * row_sum);
  row.close();
  world.barrier();
}

void check_more_collectives(ProcessGroup& group) {
  Runtime& runtime = group.runtime();
  const int rank = group.rank();
  const int size = group.size();
  for (const DType dtype : {DType::kInt64, DType::kBFloat16, DType::kFloat64}) {
    for (const int64_t count : {7, 20'001}) {
      // Each rank has the extreme of some elements.
      std::vector<float> values(count);
      for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>((i + rank) % size - 9);
      const Tensor most = Tensor::from(runtime, {count}, values).to(dtype);
      const Tensor least = most.clone();
      Work work = group.start_all_reduce(most, ReduceOp::kMax);
      group.all_reduce(least, ReduceOp::kMin);
      work.wait();
      expect_all("the maximum", most, size - 10);
      expect_all("the minimum", least, -9);
    }
  }
  const Tensor spoilt = Tensor::full(runtime, {}, rank == size / 2 ? NAN : 1);
  group.all_reduce(spoilt, ReduceOp::kMax);
  if (!std::isnan(spoilt.item())) fail("the maximum has lost a NaN");

  std::vector<float> sent;
  std::vector<float> received;
  std::vector<float> gathered;
  for (int i = 0; i < 2 * size; ++i) {
    const int peer = i / 2;
    sent.push_back(static_cast<float>(1000 * rank + 10 * peer + i % 2));
    received.push_back(static_cast<float>(1000 * peer + 10 * rank + i % 2));
    gathered.push_back(static_cast<float>(peer));
  }
  const Tensor rows = Tensor::zeros(runtime, {size, 2});
  Work work = group.start_all_gather(Tensor::full(runtime, {2}, rank), rows);
  expect("all_to_all", group.all_to_all(Tensor::from(runtime, {size, 2}, sent)), received);
  work.wait();
  expect("a started all_gather", rows, gathered);
}

// Forward, a stage adds 1 to a microbatch's number. Backward, it doubles what it gets.
void check_pipeline(ProcessGroup& group, int64_t width) {
  constexpr int kMicrobatches = 6;
  Runtime& runtime = group.runtime();
  const int stage = group.rank();
  const int last = group.size() - 1;
  const Tensor one = Tensor::full(runtime, {}, 1);
  const Tensor results = Tensor::zeros(runtime, {kMicrobatches, width});
  const auto schedule = [&] {
    std::vector<Work> sends;
    const auto forward = [&](int microbatch) {
      const Tensor values = Tensor::full(runtime, {width}, microbatch);
      if (stage > 0) group.receive(values, stage - 1);
      values.add_in_place(one);
      if (stage < last) sends.push_back(group.start_send(values, stage + 1));
      if (stage == last) results.select(0, microbatch).copy_from(values);
    };
    const auto backward = [&](int microbatch) {
      const Tensor values = results.select(0, microbatch);
      if (stage < last) group.start_receive(values, stage + 1).wait();
      values.add_in_place(values);
      if (stage > 0) sends.push_back(group.start_send(values.clone(), stage - 1));
    };
    const int ahead = last - stage;
    for (int turn = 0; turn < kMicrobatches + ahead; ++turn) {
      if (turn < kMicrobatches) forward(turn);
      if (turn >= ahead) backward(turn - ahead);
    }
    for (Work& send : sends) send.wait();
  };
  const auto check = [&] {
    for (int microbatch = 0; microbatch < kMicrobatches; ++microbatch) {
      expect_all("a pipeline's result", results.select(0, microbatch),
                 (microbatch + last + 1) << (last + 1 - stage));
    }
    results.fill(0);
  };
  schedule();
  check();
  CapturedStep step(runtime, schedule);
  for (int replay = 0; replay < 2; ++replay) {
    step.replay();
    check();
  }
}

}  // namespace coppice::test
