#include "tests/dist/fsdp_cases.h"

#include <optional>

#include "autograd/generator.h"
#include "autograd/ops/ops.h"
#include "dist/fsdp/whole_tensors.h"
#include "nn/models/models.h"
#include "nn/optim/clip.h"
#include "nn/optim/moving_average.h"
#include "nn/optim/optimizer.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "tensor/captured_step.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

constexpr int64_t kBatch = 3;  // So two ranks are uneven, and of four, one has nothing.

std::unique_ptr<nn::Module> small_vit() { return nn::vit({2, 4, 4, 3}, {2, 2, 2, 8, 20, 0.1}); }

using Backward = std::function<void(const Variable& loss)>;

NamedTensors train(Runtime& runtime, nn::Module& model, Range rows, const FsdpCase& settings,
                   const Backward& backward) {
  nn::attach_masks(model);
  nn::Sgd sgd(model.parameters(), {.learning_rate = 0.5, .momentum = 0.9, .weight_decay = 0.01});
  nn::MovingAverage average(model);
  const Tensor images = Tensor::empty(runtime, {rows.size(), 2, 4, 4});
  const Tensor labels =
      Tensor::from<int64_t>(runtime, {kBatch}, {0, 2, 1}).slice(0, rows.begin, rows.end);
  const auto step = [&] {
    const Autocast autocast(runtime, settings.autocast);
    sgd.zero_grad();
    backward(cross_entropy(model(images), labels));
    nn::clip_grad_norm(model.parameters(), 0.5);
    sgd.step();
  };
  std::optional<CapturedStep> captured;
  for (int i = 0; i < 4; ++i) {
    images.copy_from(random_tensor(runtime, {kBatch, 2, 4, 4}, i).slice(0, rows.begin, rows.end));
    runtime.state<RandomState>().seek(runtime, RandomKey(i), rows.begin);
    if (i == 2) nn::prune_by_magnitude(model, 0.3);
    if (i == 1 && settings.captures) captured.emplace(runtime, step);
    captured ? captured->replay() : step();
    average.update(0.5);
  }
  NamedTensors state = model.state_dict();
  for (const auto& [name, tensor] : nn::masks_of(model)) state["masks/" + name] = tensor;
  for (const auto& [name, tensor] : sgd.state_dict()) state["sgd/" + name] = tensor;
  for (const auto& [name, tensor] : average.state_dict()) state["average/" + name] = tensor;
  return state;
}

}  // namespace

NamedTensors train_sharded(dist::ProcessGroup& group, const FsdpCase& settings) {
  const auto model = small_vit();
  if (settings.checkpoints) nn::checkpoint_blocks(*model);
  dist::Fsdp fsdp(*model, group, settings.options);
  const Range rows = Range{0, kBatch}.part(group.rank(), group.size());
  const NamedTensors slices =
      train(group.runtime(), *model, rows, settings, [&](const Variable& loss) {
        fsdp.backward(loss, static_cast<double>(rows.size()) / kBatch);
      });
  NamedTensors state;
  for (const auto& [name, whole] : dist::whole_tensors(slices, *model, group)) {
    state[name] = whole.get();
  }
  return state;
}

NamedTensors train_alone(Runtime& runtime) {
  const auto model = small_vit();
  model->initialize(runtime, 0);
  return train(runtime, *model, {0, kBatch}, {}, [](const Variable& loss) { loss.backward(); });
}

void expect_close(const NamedTensors& actual, const NamedTensors& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    EXPECT_TRUE(is_close(actual.at(name), tensor, tolerance)) << name;
  }
}

}  // namespace coppice::test
