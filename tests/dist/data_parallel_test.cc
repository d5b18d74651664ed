#include "dist/ddp/data_parallel.h"

#include "autograd/ops/ops.h"
#include "nn/layers.h"
#include "nn/optim/optimizer.h"
#include "tensor/captured_step.h"
#include "tests/dist/heads.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;

const DataParallel::Options kBucketPerParameter{.bucket_bytes = 1};
constexpr nn::SgdOptions kSgd{.learning_rate = 0.1, .momentum = 0.9, .weight_decay = 0.01};

class Perceptron : public nn::Sequential {
 public:
  Perceptron(Runtime& runtime, uint64_t seed, DType dtype = DType::kFloat32, int64_t hidden = 5) {
    append<nn::Linear>(3, hidden);
    append<nn::ReLU>();
    append<nn::Linear>(hidden, 2);
    initialize(runtime, seed, dtype);
  }
};

std::vector<double> weights_of(const nn::Module& model) {
  std::vector<double> weights;
  for (const nn::Parameter& parameter : model.parameters()) {
    for (const double weight : parameter.value().to_vector<double>()) weights.push_back(weight);
  }
  return weights;
}

// Nine samples in batches of eight, so that the last step of each epoch has one. Without a group,
// it uses no code of dist/ at all.
std::vector<double> train_on_nine_samples(Runtime& runtime, ProcessGroup* group) {
  const int rank = group ? group->rank() : 0;
  const int size = group ? group->size() : 1;
  const Tensor inputs = random_tensor(runtime, {9, 3}, 1, {DType::kFloat64});
  const Tensor targets = random_tensor(runtime, {9, 2}, 2, {DType::kFloat64});
  Perceptron model(runtime, 7 + rank, DType::kFloat64);  // All must end up with rank 0's start.
  std::optional<DataParallel> ddp;
  if (group) ddp.emplace(model, *group, DataParallel::Options{.bucket_bytes = 64});
  nn::Sgd optimizer(model.parameters(), kSgd);
  for (const int first : {0, 8, 0, 8}) {
    const int batch = std::min(8, 9 - first);
    const int begin = first + batch * rank / size;
    const int end = first + batch * (rank + 1) / size;
    optimizer.zero_grad();
    Variable loss;
    if (end > begin)
      loss = mse_loss(model(inputs.slice(0, begin, end)), targets.slice(0, begin, end));
    ddp ? ddp->backward(loss, 1.0 * (end - begin) / batch) : loss.backward();
    optimizer.step();
  }
  return weights_of(model);
}

TEST(DataParallel, TrainsAsOneProcessDoesWithUnevenAndEmptyShards) {
  Runtime runtime(reference_device());
  const std::vector<double> expected = train_on_nine_samples(runtime, nullptr);
  for (int size = 1; size <= 4; ++size) {
    std::vector<std::vector<double>> weights(size);
    run_ranks(size, [&weights](ProcessGroup& group) {
      weights[group.rank()] = train_on_nine_samples(group.runtime(), &group);
    });
    EXPECT_THAT(weights[0], ::testing::Pointwise(::testing::DoubleNear(1e-13), expected));
    EXPECT_THAT(weights, ::testing::Each(weights[0]));
  }
}

TEST(DataParallel, SumsHeadsThatSomeRanksUsedAndSkipsTheUnused) {
  for (const DataParallel::Options& options : {DataParallel::Options{}, kBucketPerParameter}) {
    run_ranks(2, [&options](ProcessGroup& group) {
      Heads model(group.runtime());
      DataParallel ddp(model, group, options);
      nn::Sgd optimizer(model.parameters(), kSgd);
      ddp.backward(line(model.a, 9) + line(model.b, 9) + line(model.c, 9));  // Leaves stale values.
      optimizer.zero_grad();
      ddp.backward(group.rank() == 0 ? line(model.a, 2) : line(model.b, 6));
      EXPECT_THAT(model.a.grad().to_vector<float>(), ElementsAre(1, 1));
      EXPECT_THAT(model.b.grad().to_vector<float>(), ElementsAre(3, 3));
      EXPECT_FALSE(model.c.grad().is_defined());
      optimizer.step();
      EXPECT_THAT(model.c.value().to_vector<float>(), ElementsAre(1, 1));
    });
  }
}

TEST(DataParallel, AccumulatesOverCalls) {
  run_ranks(2, [](ProcessGroup& group) {
    Heads model(group.runtime());
    DataParallel ddp(model, group, kBucketPerParameter);
    ddp.backward(line(model.a, group.rank() == 0 ? 2 : 4) + line(model.b, 5));
    ddp.backward(line(model.a, 10));
    EXPECT_THAT(model.a.grad().to_vector<float>(), ElementsAre(13, 13));
    EXPECT_THAT(model.b.grad().to_vector<float>(), ElementsAre(5, 5));
  });
}

TEST(DataParallel, FinishesABucketWhileBackwardIsStillRunning) {
  run_ranks(2, [](ProcessGroup& group) {
    Heads model(group.runtime());
    DataParallel ddp(model, group, kBucketPerParameter);
    ddp.backward(line(Variable(model.a) * Variable(model.b) * Variable(model.c), 1));
    model.zero_grad();
    const Variable hidden = Variable(model.a) * Variable(model.b);
    std::vector<float> seen;
    // Holds backward up between c and the other two, until what has been sent is summed.
    const Hook pause = hidden.on_gradient([&](const Tensor& grad) {
      group.runtime().stream(StreamRole::kCommunication).synchronize();
      EXPECT_FALSE(model.a.grad().is_defined());
      seen = model.c.grad().to_vector<float>();
      return grad;
    });
    ddp.backward(line(hidden * Variable(model.c), group.rank() == 0 ? 2 : 20));
    EXPECT_THAT(seen, ElementsAre(11, 11));
    EXPECT_THAT(model.a.grad().to_vector<float>(), ElementsAre(11, 11));
  });
}

TEST(DataParallel, ACapturedStepGivesTheEagerBits) {
  run_ranks(3, [](ProcessGroup& group) {
    Runtime& runtime = group.runtime();
    const auto train = [&](bool capture) {
      Perceptron model(runtime, 7);
      DataParallel ddp(model, group, kBucketPerParameter);
      nn::Sgd optimizer(model.parameters(), kSgd);
      const Tensor inputs = Tensor::zeros(runtime, {4, 3});
      const Tensor targets = random_tensor(runtime, {4, 2}, 99);
      const auto step = [&] {
        optimizer.zero_grad();
        ddp.backward(mse_loss(model(inputs), targets));
        optimizer.step();
      };
      std::optional<CapturedStep> captured;
      step();
      if (capture) captured.emplace(runtime, step);
      for (int i = 0; i < 5; ++i) {
        inputs.copy_from(random_tensor(runtime, {4, 3}, 10 * i + group.rank()));
        capture ? captured->replay() : step();
      }
      return weights_of(model);
    };
    const std::vector<double> eager = train(false);
    EXPECT_EQ(train(true), eager);
  });
}

TEST(DataParallel, RefusesToCaptureAnUnusedParameterAndGoesOnEagerly) {
  run_ranks(2, [](ProcessGroup& group) {
    Heads model(group.runtime());
    DataParallel ddp(model, group);
    const auto step = [&] {
      model.zero_grad();
      ddp.backward(line(model.a, 2) + line(model.b, 2));
    };
    EXPECT_THAT(error_of([&] { CapturedStep(group.runtime(), step); }),
                HasSubstr("cannot capture a step that gives c no gradient"));
    step();
    EXPECT_THAT(model.a.grad().to_vector<float>(), ElementsAre(2, 2));
  });
}

TEST(DataParallel, SyncsBuffers) {
  run_ranks(3, [](ProcessGroup& group) {
    nn::BatchNorm1d model(2);
    model.initialize(group.runtime(), 0);
    NamedTensors buffers = model.buffers();
    buffers["running_mean"].fill(5 + group.rank());
    DataParallel ddp(model, group);
    EXPECT_THAT(buffers["running_mean"].to_vector<float>(), ElementsAre(5, 5));

    buffers["running_mean"].fill(3 * group.rank() * group.rank());
    buffers["running_var"].fill(0.9F);
    buffers["num_batches_tracked"].fill(10 + group.rank());
    ddp.sync_buffers();
    EXPECT_THAT(buffers["running_mean"].to_vector<float>(), ElementsAre(5, 5));
    EXPECT_THAT(buffers["running_var"].to_vector<float>(), ElementsAre(0.9F, 0.9F));
    EXPECT_EQ(buffers["num_batches_tracked"].item(), 10);
  });
}

TEST(DataParallel, NamesWhatTheRanksDisagreeOn) {
  run_ranks(2, [](ProcessGroup& group) {
    Perceptron unequal(group.runtime(), 7, DType::kFloat32, 5 + group.rank());
    EXPECT_THAT(
        error_of([&] { DataParallel(unequal, group); }),
        HasSubstr("Rank 0 has '0.weight fp32 [5, 3]', but rank 1 has '0.weight fp32 [6, 3]'"));
    Heads model(group.runtime());
    EXPECT_THAT(error_of([&] { DataParallel(model, group, {.bucket_bytes = 1 + group.rank()}); }),
                HasSubstr("the bucket size: the ranks differ"));
  });
}

TEST(DataParallel, HoldsAlignedGradientsUntilItCloses) {
  run_ranks(2, [](ProcessGroup& group) {
    const Ledger& ledger = group.runtime().ledger();
    Heads model(group.runtime());
    const Balance without_ddp = ledger.balance().without_caches();
    DataParallel ddp(model, group);
    const Balance with_ddp = ledger.balance().without_caches();
    ddp.backward(line(model.a, 1) + line(model.b, 1) + line(model.c, 1));
    EXPECT_EQ(ledger.balance().without_caches(), with_ddp);
    for (const nn::Parameter& parameter : model.parameters()) {
      EXPECT_EQ(reinterpret_cast<uintptr_t>(View(parameter.grad()).data) % 256, 0U);
    }
    ddp.close();
    ddp.close();
    EXPECT_EQ(ledger.balance().without_caches(), without_ddp);
    EXPECT_EQ(error_of([&] { ddp.backward({}); }), "DataParallel::backward: it is closed");
    line(model.a, 3 + group.rank()).backward();
    EXPECT_THAT(model.a.grad().to_vector<float>(), ElementsAre(3 + group.rank(), 3 + group.rank()));
  });
}

TEST(DataParallel, OutlivingItsGroupIsAnError) {
  run_ranks(1, [](ProcessGroup& outer) {
    Heads model(outer.runtime());
    auto group = std::make_unique<ProcessGroup>(outer.runtime(), Membership());
    DataParallel ddp(model, *group);
    group.reset();
    EXPECT_THAT(error_of([&] { ddp.sync_buffers(); }), HasSubstr("after it was destroyed"));
  });
}

TEST(DataParallel, NamesMisuse) {
  run_ranks(2, [](ProcessGroup& group) {
    Heads model(group.runtime());
    DataParallel ddp(model, group, kBucketPerParameter);
    EXPECT_THAT(error_of([&] { line(model.a, 1).backward(); }), HasSubstr("Call its backward"));
    EXPECT_THAT(error_of([&] { ddp.backward(line(model.a, 1), 32); }), HasSubstr("from 0 to 1"));
    EXPECT_THAT(error_of([&] { ddp.backward(model.a); }), HasSubstr("the loss has shape [2]"));

    ddp.backward(line(model.c, 1));
    const Variable hidden = Variable(model.a) * Variable(model.b);
    const Hook fault = hidden.on_gradient([](const Tensor&) -> Tensor { fail("a fault"); });
    EXPECT_EQ(error_of([&] { ddp.backward(line(hidden * Variable(model.c), 1)); }), "a fault");
    EXPECT_THAT(error_of([&] { ddp.backward({}); }), HasSubstr("an earlier backward failed"));
  });
}

}  // namespace
}  // namespace coppice::dist
