#include "tests/dist/live_traffic.h"

#include "autograd/ops/ops.h"
#include "tensor/captured_step.h"
#include "tensor/trace.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

class Layers : public nn::Module {
 public:
  const nn::Parameter filter =
      add_parameter("filter", {{6, 5, 3, 3}, nn::Initializer::constant(1), nn::Prunable::kYes});
  const nn::Parameter bias = add_parameter("bias", {{7}, nn::Initializer::constant(1)});
  const nn::Parameter matrix =
      add_parameter("matrix", {{11, 13}, nn::Initializer::constant(1), nn::Prunable::kYes});
};

// Small whole numbers, whose sums are exact in any order and in bf16.
std::vector<float> slopes(const nn::Parameter& parameter, int64_t shard) {
  std::vector<float> values(parameter.shape().count());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = static_cast<float>(1 + (i * 7 + shard * 3) % 11);
  }
  return values;
}

// Returns how many parameters' values are live.
int64_t draw_masks(const Layers& model, float density) {
  int64_t live = model.bias.shape().count();
  Random random(RandomKey(1), static_cast<int64_t>(100 * density));
  for (const nn::Parameter& weight : {model.filter, model.matrix}) {
    std::vector<float> keeps(weight.shape().count());
    for (float& keep : keeps) keep = random.uniform() < density ? 1 : 0;
    live += std::ranges::count(keeps, 1);
    weight.set_mask(Tensor::from(weight.value().runtime(), weight.shape(), keeps).to(DType::kBool));
  }
  return live;
}

void expect_sums(const Layers& model, int64_t shards) {
  for (const nn::Parameter& parameter : model.parameters()) {
    std::vector<float> expected(parameter.shape().count());
    const std::vector<float> keeps = parameter.is_prunable()
                                         ? parameter.mask().to_vector<float>()
                                         : std::vector<float>(expected.size(), 1);
    for (int64_t shard = 0; shard < shards; ++shard) {
      const std::vector<float> terms = slopes(parameter, shard);
      for (size_t i = 0; i < terms.size(); ++i) expected[i] += keeps[i] * terms[i];
    }
    EXPECT_EQ(parameter.grad().to_vector<float>(), expected) << parameter.name();
  }
}

int64_t bytes_that_all_send(dist::ProcessGroup& group, const std::function<void()>& step) {
  Runtime& runtime = group.runtime();
  Trace::of(runtime).start(runtime);
  step();
  int64_t bytes = 0;
  for (const Span& span : Trace::of(runtime).stop(runtime)) {
    if (span.label.activity == Activity::kTransfer) bytes += span.label.bytes;
  }
  const Tensor total = Tensor::from(runtime, {1}, std::vector{bytes});
  group.all_reduce(total);
  return total.to_vector<int64_t>().front();
}

}  // namespace

void expect_live_traffic(dist::ProcessGroup& group, dist::DataParallelOptions options,
                         bool counts_bytes) {
  Runtime& runtime = group.runtime();
  Layers model;
  model.initialize(runtime, 0);
  options.live_only = true;
  dist::DataParallel ddp(model, group, options);
  std::map<std::pair<std::string, int64_t>, Tensor> inputs;
  for (const nn::Parameter& parameter : model.parameters()) {
    for (int64_t shard = 0; shard < ddp.shard_count(); ++shard) {
      inputs[{parameter.name(), shard}] =
          Tensor::from(runtime, parameter.shape(), slopes(parameter, shard));
    }
  }
  const auto step = [&] {
    for (const nn::Parameter& parameter : model.parameters()) parameter.zero_grad();
    ddp.backward_shards([&](int64_t shard) {
      const auto term = [&](const nn::Parameter& parameter) {
        return sum(Variable(parameter) * inputs.at({parameter.name(), shard}));
      };
      // A power of two keeps the sums exact.
      return dist::ShardLoss{8 * (term(model.filter) + term(model.bias) + term(model.matrix)),
                             0.125};
    });
  };

  for (const float density : {0.5F, 0.1F, 0.0F, 1.0F, 0.8F}) {
    SCOPED_TRACE(density);
    const int64_t live = draw_masks(model, density);
    step();
    expect_sums(model, ddp.shard_count());
    const int64_t bytes = bytes_that_all_send(group, step);
    if (counts_bytes && density < 1) {
      // Each value goes to one rank and comes back. There is a vote for each parameter, and one
      // more.
      EXPECT_EQ(bytes, 2 * (group.size() - 1) * (live * (options.hook ? 2 : 4) + 4 * 4));
    }
    CapturedStep captured(runtime, step);
    for (const nn::Parameter& parameter : model.parameters()) parameter.grad().fill(-1);
    captured.replay();
    expect_sums(model, ddp.shard_count());
  }
}

}  // namespace coppice::test
