#include "dist/ddp/sync_batch_norm.h"

#include "autograd/ops/ops.h"
#include "nn/layers.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/dist/run_ranks.h"
#include "tests/dist/whole_batch.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;
using ::testing::Each;

TEST(WholeBatch, DdpAndSyncBatchNormMatchOneProcess) {
  for (int size = 2; size <= 4; ++size) {
    run_ranks(size, [](ProcessGroup& group) {
      for (const Norms norms : {Norms::kFrozen, Norms::kSynchronous}) {
        expect_whole_batch_result(group, {.norms = norms});
        expect_whole_batch_result(group, {.norms = norms, .capture = true, .checkpoint = true});
      }
      expect_whole_batch_result(group, {.norms = Norms::kFrozen, .options = {.shards = 5}});
      expect_whole_batch_result(group, {.norms = Norms::kFrozen, .options = {.accumulate = 3}});
    });
    run_ranks(
        size,
        [](ProcessGroup& group) {
          expect_whole_batch_result(group, {Norms::kSynchronous, DType::kFloat32, 1e-5});
        },
        {}, cpu_device({.threads = 1}));
  }
}

struct Outcome {
  Tensor output;
  Tensor grad_input;
  NamedTensors state;  // With the parameters' gradients in their place.
};

Outcome pass_through(nn::BatchNorm& norm, const Tensor& x, const Tensor& seed) {
  const Variable input = Variable::leaf(x);
  const Variable output = norm(input);
  output.backward(seed);
  Outcome outcome{output.value(), input.grad(), norm.buffers()};
  for (const nn::Parameter& p : norm.parameters()) outcome.state[p.name()] = p.grad();
  return outcome;
}

TEST(SyncBatchNorm, ThreeOneAndNoSamplesMatchPlainBatchNormOnFour) {
  run_ranks(3, [](ProcessGroup& group) {
    Runtime& runtime = group.runtime();
    const Range rows = std::array<Range, 3>{{{0, 3}, {3, 4}, {4, 4}}}.at(group.rank());
    const auto own = [&](const Tensor& all) { return all.slice(0, rows.begin, rows.end); };
    for (const Shape& shape : {Shape{4, 2}, Shape{4, 2, 3}}) {
      const Tensor x = random_tensor(runtime, shape, 1, {DType::kFloat64});
      const Tensor seed = random_tensor(runtime, shape, 2, {DType::kFloat64});
      nn::BatchNorm1d plain(2);
      nn::BatchNorm1d shared(2);
      plain.initialize(runtime, 0, DType::kFloat64);
      shared.initialize(runtime, 0, DType::kFloat64);
      convert_to_sync_batch_norm(shared, group);

      const Outcome expected = pass_through(plain, x, seed);
      const Outcome actual = pass_through(shared, own(x), own(seed));
      EXPECT_TRUE(is_close(actual.output, own(expected.output), 1e-13));
      EXPECT_TRUE(is_close(actual.grad_input, own(expected.grad_input), 1e-13));
      for (const char* name : {"weight", "bias"}) group.all_reduce(actual.state.at(name));
      for (const auto& [name, tensor] : expected.state) {
        EXPECT_TRUE(is_close(actual.state.at(name), tensor, 1e-13)) << name;
      }
    }
  });
}

TEST(SyncBatchNorm, WithNoSampleAnywhereStatisticsStayAndGradientsAreZero) {
  run_ranks(3, [](ProcessGroup& group) {
    nn::BatchNorm2d norm(2);
    norm.initialize(group.runtime(), 0);
    convert_to_sync_batch_norm(norm, group);
    const Tensor nothing = Tensor::empty(group.runtime(), {0, 2, 3, 3});
    for (const auto& [name, tensor] : pass_through(norm, nothing, nothing).state) {
      EXPECT_THAT(tensor.to_vector<double>(), Each(name == "running_var" ? 1 : 0)) << name;
    }
  });
}

// In fp32, the squares of these values are all the same to within 1,024.
TEST(SyncBatchNorm, KeepsTheVarianceWhenTheMeanDwarfsIt) {
  const auto body = [](ProcessGroup& group) {
    nn::BatchNorm1d norm(1, {.momentum = 1});
    norm.initialize(group.runtime(), 0);
    convert_to_sync_batch_norm(norm, group);
    const float first = group.rank() == 0 ? 100000 : 100004;
    norm(Tensor::from<float>(group.runtime(), {2, 1}, {first, first + 2}));
    EXPECT_EQ(norm.buffers().at("running_mean").item(), 100003);
    EXPECT_NEAR(norm.buffers().at("running_var").item(), 20.0 / 3, 1e-6);
  };
  run_ranks(2, body, {}, cpu_device({.threads = 1}));
}

class TwoNorms : public nn::Module {
 public:
  explicit TwoNorms(ProcessGroup& group) {
    initialize(group.runtime(), 0);
    convert_to_sync_batch_norm(*this, group);
  }

  nn::BatchNorm1d& left = add<nn::BatchNorm1d>("left", 2);
  nn::BatchNorm1d& right = add<nn::BatchNorm1d>("right", 2);
  nn::Linear& head = add<nn::Linear>("head", 2, 2);
};

TEST(SyncBatchNorm, NamesTheLayersWhenRanksRunDifferentOnes) {
  run_members(Membership::new_job(2), [](Runtime& runtime, const Membership& member) {
    ProcessGroup group(runtime, member);
    TwoNorms model(group);
    nn::BatchNorm1d& norm = group.rank() == 0 ? model.left : model.right;
    EXPECT_THAT(error_of([&] { norm(random_tensor(runtime, {3, 2}, 1)); }),
                AllOf(HasSubstr("the forward of SyncBatchNorm left"),
                      HasSubstr("the forward of SyncBatchNorm right")));
  });
}

TEST(SyncBatchNorm, NamesTheLayerThatARankSkips) {
  run_members(Membership::new_job(2), [](Runtime& runtime, const Membership& member) {
    ProcessGroup group(runtime, member);
    TwoNorms model(group);
    DataParallel ddp(model, group);
    const Tensor x = random_tensor(runtime, {3, 2}, 1);
    EXPECT_THAT(
        error_of([&] { ddp.backward(sum(group.rank() == 0 ? model.left(x) : model.head(x))); }),
        HasSubstr("SyncBatchNorm left"));
  });
}

TEST(SyncBatchNorm, EvaluatesAlone) {
  run_ranks(2, [](ProcessGroup& group) {
    TwoNorms model(group);
    model.eval();
    if (group.rank() == 0) {
      EXPECT_NEAR(sum(model.left(Tensor::full(group.runtime(), {1, 2}, 3))).item(), 6, 1e-3);
    }
    group.barrier();
  });
}

// The head's buckets fill early on one rank and never on the other, yet the sums must fall in the
// same place among the norms' collectives.
TEST(SyncBatchNorm, GoesWithUnusedParametersAndARankThatRunsOut) {
  run_ranks(2, [](ProcessGroup& group) {
    TwoNorms model(group);
    DataParallel ddp(model, group, {.bucket_bytes = 1});
    const auto step = [&](int64_t rows) {
      for (const nn::Parameter& parameter : model.parameters()) parameter.zero_grad();
      const Variable y = model.right(model.left(random_tensor(group.runtime(), {rows, 2}, 1)));
      ddp.backward(sum(group.rank() == 0 ? model.head(y) : y), rows > 0 ? 0.5 : 0);
    };
    for (int i = 0; i < (group.rank() == 0 ? 3 : 2); ++i) {
      step(3);
      EXPECT_THAT(model.head.parameters()[1].grad().to_vector<float>(), Each(1.5));
    }
    ddp.join([&] { step(0); });
    EXPECT_EQ(model.left.buffers().at("num_batches_tracked").item(), 3);
  });
}

}  // namespace
}  // namespace coppice::dist
