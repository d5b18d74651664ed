// A real model on the tuned back end, from end to end.

#include "autograd/ops/ops.h"
#include "dist/ddp/data_parallel.h"
#include "nn/models/models.h"
#include "nn/optim/optimizer.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;

constexpr int kRanks = 3;

std::vector<float> state_after_training(ProcessGroup& group) {
  Runtime& runtime = group.runtime();
  const auto model = nn::resnet20({.channels = 1, .height = 8, .width = 8, .classes = 4});
  model->initialize(runtime, 1);
  DataParallel ddp(*model, group);
  EXPECT_GE(ddp.bucket_count(), 3);
  nn::Sgd optimizer(model->parameters(), {.learning_rate = 0.01, .momentum = 0.9});
  const Tensor labels = Tensor::from<int64_t>(runtime, {4}, {0, 1, 2, 3});
  for (int step = 0; step < 3; ++step) {
    const Tensor images = random_tensor(runtime, {4, 1, 8, 8}, kRanks * step + group.rank());
    optimizer.zero_grad();
    ddp.backward(cross_entropy((*model)(images), labels));
    optimizer.step();
  }
  ddp.sync_buffers();
  std::vector<float> state;
  for (const auto& [name, tensor] : model->state_dict()) {
    const std::vector<float> values = tensor.to_vector<float>();
    state.insert(state.end(), values.begin(), values.end());
  }
  return state;
}

TEST(DataParallel, GivesTheSameBitsOnEveryRankWithAnyTransportAndThreadCount) {
  std::vector<std::vector<float>> states(2 * kRanks);
  run_ranks(
      kRanks, [&](ProcessGroup& group) { states[group.rank()] = state_after_training(group); },
      {.transport = TransportKind::kSharedMemory}, cpu_device({.threads = 1}));
  run_ranks(
      kRanks,
      [&](ProcessGroup& group) { states[kRanks + group.rank()] = state_after_training(group); },
      {.transport = TransportKind::kTcp}, cpu_device({.threads = 2}));
  ASSERT_FALSE(states[0].empty());
  for (size_t i = 1; i < states.size(); ++i) EXPECT_TRUE(states[i] == states[0]) << i;
}

}  // namespace
}  // namespace coppice::dist
