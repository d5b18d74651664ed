#include "tests/dist/whole_batch.h"

#include "autograd/checkpoint.h"
#include "autograd/ops/ops.h"
#include "dist/ddp/sync_batch_norm.h"
#include "nn/layers.h"
#include "nn/optim/optimizer.h"
#include "tensor/captured_step.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

// Its second convolution is used twice, and its second norm is fused with an addition and a ReLU.
class Residual : public nn::Module {
 public:
  Residual(Runtime& runtime, DType dtype, Norms norms) {
    initialize(runtime, 3, dtype);
    train(norms == Norms::kSynchronous);
  }

  Variable forward(const Variable& images) override {
    const Variable x = norm1_.forward(conv1_(images), {.relu = true});
    const Variable y = norm2_.forward(conv2_(tanh(conv2_(x))), {.residual = x, .relu = true});
    return fc_(global_avg_pool2d(y));
  }

 private:
  nn::Conv2d& conv1_ = add<nn::Conv2d>("conv1", 1, 4, 3, nn::Conv2dOptions{.padding = 1});
  nn::BatchNorm2d& norm1_ = add<nn::BatchNorm2d>("norm1", 4);
  nn::Conv2d& conv2_ = add<nn::Conv2d>("conv2", 4, 4, 1);
  nn::BatchNorm2d& norm2_ = add<nn::BatchNorm2d>("norm2", 4);
  nn::Linear& fc_ = add<nn::Linear>("fc", 4, 3);
};

constexpr nn::SgdOptions kSgd{.learning_rate = 0.1, .momentum = 0.9, .weight_decay = 0.01};

}  // namespace

void expect_whole_batch_result(dist::ProcessGroup& group, const WholeBatchJob& job) {
  Runtime& runtime = group.runtime();
  const Tensor images = random_tensor(runtime, {5, 1, 3, 3}, 1, {job.dtype, Layout::kChannelsLast});
  const Tensor labels = Tensor::from<int64_t>(runtime, {5}, {0, 1, 2, 1, 0});
  const auto loss_of = [&](nn::Module& model, const Range& rows, bool recomputes) {
    const Variable x = images.slice(0, rows.begin, rows.end).clone();
    const auto run = [&model](const std::vector<Variable>& inputs) { return model(inputs[0]); };
    return cross_entropy(recomputes ? checkpoint(run, {x}) : run({x}),
                         labels.slice(0, rows.begin, rows.end));
  };

  Residual alone(runtime, job.dtype, job.norms);
  nn::Sgd alone_optimizer(alone.parameters(), kSgd);
  Residual model(runtime, job.dtype, job.norms);
  nn::Sgd optimizer(model.parameters(), kSgd);
  dist::DataParallel ddp(model, group, job.options);
  if (job.norms == Norms::kSynchronous) dist::convert_to_sync_batch_norm(model, group);

  for (const int64_t size : {5, 2}) {
    for (int repeat = 0; repeat < 2; ++repeat) {
      alone_optimizer.zero_grad();
      loss_of(alone, {0, size}, false).backward();
      alone_optimizer.step();
    }
    const auto step = [&] {
      optimizer.zero_grad();
      ddp.backward_shards([&](int64_t shard) {
        const Range rows = Range{0, size}.part(shard, ddp.shard_count());
        return dist::ShardLoss{loss_of(model, rows, job.checkpoint),
                               static_cast<double>(rows.size()) / static_cast<double>(size)};
      });
      optimizer.step();
    };
    step();
    job.capture ? CapturedStep(runtime, step).replay() : step();
  }
  const NamedTensors state = model.state_dict();
  for (const auto& [name, expected] : alone.state_dict()) {
    EXPECT_TRUE(is_close(state.at(name), expected, job.tolerance)) << name;
  }
}

}  // namespace coppice::test
