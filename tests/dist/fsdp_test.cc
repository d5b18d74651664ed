#include <filesystem>

#include "base/file.h"
#include "dist/ddp/data_parallel.h"
#include "dist/fsdp/unit.h"
#include "dist/fsdp/whole_tensors.h"
#include "nn/layers.h"
#include "nn/models/models.h"
#include "nn/optim/clip.h"
#include "nn/optim/optimizer.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "nn/slices.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/dist/fsdp_cases.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

using dist::Fsdp;
using dist::ProcessGroup;
using ::testing::Each;

void on_cpus(int ranks, const std::function<void(ProcessGroup&)>& body) {
  run_ranks(ranks, body, {}, cpu_device({.threads = 1}));
}

dist::WrapPolicy by_size(int64_t count) {
  return [count](const nn::Module& model) { return nn::modules_of_size(model, count); };
}

Tensor whole_of(const nn::Parameter& parameter, const Tensor& slice, const nn::Module& model,
                ProcessGroup& group) {
  return dist::whole_tensors({{parameter.name(), slice}}, model, group).begin()->second.get();
}

// Multiplies by its weights, which start as ones.
class Scale : public nn::Module {
 public:
  explicit Scale(int64_t count)
      : weight(
            add_parameter("weight", {{count}, nn::Initializer::constant(1), nn::Prunable::kYes})) {}
  Variable forward(const Variable& x) override { return x * weight; }

  nn::Parameter weight;
};

TEST(Fsdp, MatchesOneProcessOnTheWholeBatchUnderAnyPolicy) {
  for (int ranks = 1; ranks <= 4; ++ranks) {
    on_cpus(ranks, [](ProcessGroup& group) {
      const NamedTensors expected = train_alone(group.runtime());
      // By block; the root alone; and every layer, nested in the blocks that are checkpointed.
      expect_close(train_sharded(group, {}), expected, 1e-5);
      expect_close(train_sharded(group, {{.units = nullptr}}), expected, 1e-5);
      expect_close(train_sharded(group, {{.units = by_size(1)}, true}), expected, 1e-5);
    });
  }
}

TEST(Fsdp, CheckpointingCaptureAndPrefetchChangeNoBit) {
  on_cpus(3, [](ProcessGroup& group) {
    for (const DType precision : {DType::kFloat32, DType::kBFloat16}) {
      FsdpCase settings{.options = {.parameter_precision = precision,
                                    .reduction_precision = precision,
                                    .prefetch = false},
                        .autocast = precision};
      const NamedTensors plain = train_sharded(group, settings);
      settings.options.prefetch = settings.checkpoints = true;
      expect_close(train_sharded(group, settings), plain, 0);
      settings.captures = true;
      expect_close(train_sharded(group, settings), plain, 0);
    }
  });
}

// Its blocks call their norms' forward() with more arguments, which the size policy cannot see.
TEST(Fsdp, MatchesDdpWithBatchNormAndAccumulation) {
  on_cpus(2, [](ProcessGroup& group) {
    const auto make = [&] {
      auto model =
          nn::resnet({1, 4, 4, 3},
                     {nn::ResNetConfig::Family::kCifar, nn::ResNetConfig::Block::kBasic, {1, 1}});
      model->initialize(group.runtime(), 1);
      nn::checkpoint_blocks(*model);
      return model;
    };
    const auto gradients_and_buffers = [&](nn::Module& model, auto& parallel) {
      parallel.backward_shards([&](int64_t shard) {
        const Variable logits = model(random_tensor(group.runtime(), {3, 1, 4, 4}, shard));
        return dist::ShardLoss{mean(logits * logits), 0.25};
      });
      NamedTensors state = model.buffers();
      for (const nn::Parameter& parameter : model.parameters()) {
        state[parameter.name()] = whole_of(parameter, parameter.grad(), model, group);
      }
      return state;
    };
    const auto replica = make();
    dist::DataParallel ddp(*replica, group, {.accumulate = 2});
    const NamedTensors expected = gradients_and_buffers(*replica, ddp);
    for (const dist::WrapPolicy& policy : {dist::WrapPolicy(nn::blocks_of), by_size(1)}) {
      const auto model = make();
      Fsdp fsdp(*model, group, {.units = policy, .accumulate = 2});
      expect_close(gradients_and_buffers(*model, fsdp), expected, 1e-6);
    }
  });
}

TEST(Fsdp, HoldsItsShareAndAtMostAFewUnits) {
  // Notes the gathered weights and the gradients that are under way, in both directions.
  struct Probe : nn::Module {
    Variable forward(const Variable& x) override {
      const auto note = [this, &runtime = x.runtime()] {
        most = std::max(most, runtime.ledger().balance()[Purpose::kCommunication]);
      };
      note();
      hook = x.on_gradient([note](const Tensor& grad) { return note(), grad; });
      return x;
    }
    int64_t most = 0;
    Hook hook;
  };
  on_cpus(4, [](ProcessGroup& group) {
    constexpr int64_t kUnitBytes = 64 * 64 * 4;
    const Ledger& ledger = group.runtime().ledger();
    const int64_t idle = ledger.balance()[Purpose::kCommunication];
    nn::Sequential model;
    std::vector<Probe*> probes;
    for (int i = 0; i < 8; ++i) {
      auto& block = model.append<nn::Sequential>();
      block.append<nn::Linear>(64, 64, nn::LinearOptions{.bias = false});
      probes.push_back(&block.append<Probe>());
    }
    Fsdp fsdp(model, group);
    const Variable loss = mean(model(Tensor::full(group.runtime(), {1, 64}, 1)));
    EXPECT_EQ(ledger.balance()[Purpose::kCommunication], idle) << "the tape keeps weights";
    EXPECT_EQ(probes[3]->most - idle, 2 * kUnitBytes) << "this unit and the next";
    fsdp.backward(loss);
    EXPECT_LE(probes[3]->most - idle, 3 * kUnitBytes) << "and one reduction";
    EXPECT_EQ(ledger.balance()[Purpose::kCommunication], idle);

    const nn::Adam adam(model.parameters());
    EXPECT_EQ(ledger.balance()[Purpose::kParameters], 8 * kUnitBytes / 4);
    EXPECT_EQ(ledger.balance()[Purpose::kGradients], 8 * kUnitBytes / 4);
    EXPECT_NEAR(ledger.balance()[Purpose::kOptimizer], 2.0 * 8 * kUnitBytes / 4, 100);
  });
}

TEST(Fsdp, StartsPrunesSavesAndLoadsAsAWholeModelDoes) {
  const std::string folder = fresh_folder();
  const auto make = [] { return nn::resnet20({3, 8, 8, 10}); };
  {
    Runtime runtime(cpu_device());
    const auto model = make();
    model->initialize(runtime, 7);
    nn::prune_by_magnitude(*model, 0.4);
    save_safetensors(folder + "/weights", model->state_dict());
    save_safetensors(folder + "/masks", nn::masks_of(*model));
  }
  const auto expect_same_files = [&](const nn::Module& model, ProcessGroup& group) {
    dist::save_whole(folder + "/weights2", model.state_dict(), model, group);
    dist::save_whole(folder + "/masks2", nn::masks_of(model), model, group);
    EXPECT_EQ(nn::density_of(model).total, 270'896);  // Padding is not counted.
    if (group.rank() != 0) return;
    for (const std::string& path : {folder + "/weights", folder + "/masks"}) {
      EXPECT_TRUE(read_file(path, 1 << 24) == read_file(path + '2', 1 << 24)) << path;
      std::filesystem::remove(path + '2');
    }
  };
  on_cpus(3, [&](ProcessGroup& group) {
    const auto model = make();
    const Fsdp fsdp(*model, group, {.seed = 7});
    nn::prune_by_magnitude(*model, 0.4);
    expect_same_files(*model, group);
  });
  on_cpus(2, [&](ProcessGroup& group) {
    const auto model = make();
    const Fsdp fsdp(*model, group);
    nn::load_weights(*model, open_safetensors(group.runtime(), folder + "/weights"), "");
    nn::load_masks(*model, open_safetensors(group.runtime(), folder + "/masks"), "");
    expect_same_files(*model, group);
  });
}

TEST(Fsdp, PrunesTheSameOfEqualWeightsOnAnyNumberOfRanks) {
  for (int ranks = 1; ranks <= 4; ++ranks) {
    on_cpus(ranks, [](ProcessGroup& group) {
      Scale model(1000);
      const Fsdp fsdp(model, group);
      nn::prune_by_magnitude(model, 0.3);
      std::vector<uint8_t> expected(1000, 1);
      std::fill_n(expected.begin(), 300, 0);
      EXPECT_EQ(whole_of(model.weight, model.weight.mask(), model, group).to_vector<uint8_t>(),
                expected);
    });
  }
}

TEST(Fsdp, ClipsByTheNormOverAllRanks) {
  on_cpus(2, [](ProcessGroup& group) {
    Scale model(256);
    Fsdp fsdp(model, group);
    const Tensor x = Tensor::zeros(group.runtime(), {256});
    x.select(0, 0).fill(3);
    x.select(0, 128).fill(4);
    fsdp.backward(sum(model(x)));
    EXPECT_EQ(nn::clip_grad_norm(model.parameters(), 1).item(), 5);
    EXPECT_NEAR(model.weight.grad().select(0, 0).item(), group.rank() == 0 ? 0.6 : 0.8, 1e-6);
  });
}

// A ring that rounded to bf16 at each hop would give 256, and 257 is no bf16.
TEST(Fsdp, SendsBf16GradientsAndSumsThemInFp32) {
  on_cpus(4, [](ProcessGroup& group) {
    for (const DType precision : {DType::kFloat32, DType::kBFloat16}) {
      Scale model(512);
      Fsdp fsdp(model, group, {.reduction_precision = precision});
      const Tensor x = Tensor::full(group.runtime(), {512}, group.rank() == 0 ? 257 : 1);
      fsdp.backward(4 * sum(model(x)));
      EXPECT_THAT(model.weight.grad().to_vector<float>(),
                  Each(precision == DType::kFloat32 ? 260 : 259));
    }
  });
}

TEST(Fsdp, GivesOpsTheParameterPrecisionAndKeepsFp32Slices) {
  on_cpus(2, [](ProcessGroup& group) {
    Scale model(256);
    Fsdp fsdp(model, group, {.parameter_precision = DType::kBFloat16});
    model.weight.value().fill(257);
    EXPECT_THAT(model(Tensor::full(group.runtime(), {}, 1)).value().to_vector<float>(), Each(256));
    EXPECT_THAT(model.weight.value().to_vector<float>(), Each(257));
  });
}

TEST(Fsdp, AlignsEveryViewAndEverySlice) {
  const std::vector<int64_t> counts = {3, 10, 64, 0, 1000};
  const dist::FlatLayout layout(counts, 3);
  for (size_t i = 0; i < counts.size(); ++i) {
    int64_t covered = 0;
    for (int rank = 0; rank < 3; ++rank) {
      const Range held = layout.held(i, rank);
      EXPECT_EQ(held.begin, covered);
      covered = held.end;
      if (held.size() == 0) continue;
      EXPECT_EQ((layout.place(i).begin + held.begin) * size_of(DType::kBFloat16) % 256, 0);
    }
    EXPECT_EQ(covered, counts[i]);
  }
}

struct ThreeScales : nn::Module {
  Scale& a = add<Scale>("a", 200);
  Scale& b = add<Scale>("b", 200);
  Scale& c = add<Scale>("c", 200);
};

TEST(Fsdp, LetsRanksUseDifferentParametersOfAUnit) {
  on_cpus(2, [](ProcessGroup& group) {
    ThreeScales model;
    Fsdp fsdp(model, group, {.units = nullptr});
    const Tensor x = Tensor::full(group.runtime(), {200}, 6);
    fsdp.backward(sum(fsdp.forward([&] { return group.rank() == 0 ? model.a(x) : model.b(x); })));
    for (const Scale* used : {&model.a, &model.b}) {
      EXPECT_THAT(whole_of(used->weight, used->weight.grad(), model, group).to_vector<float>(),
                  Each(3));
    }
    EXPECT_FALSE(model.c.weight.has_grad());
  });
}

TEST(Fsdp, AddsUpAUnitThatRunsTwiceAndAWeightThatUnitsShare) {
  struct Borrower : nn::Module {
    explicit Borrower(const nn::Parameter& shared) : weight(add_parameter("weight", shared)) {}
    Variable forward(const Variable& x) override { return x * weight; }
    nn::Parameter weight;
  };
  struct Tied : nn::Module {
    Variable forward(const Variable& x) override { return second(second(first(x))); }
    Scale& first = add<Scale>("first", 300);
    Borrower& second = add<Borrower>("second", first.weight);
  };
  on_cpus(2, [](ProcessGroup& group) {
    Tied model;
    Fsdp fsdp(model, group);
    model.first.weight.value().fill(2);
    for (const float expected : {12.0F, 24.0F}) {  // The slope of w^3, and the sum of two passes.
      fsdp.backward(sum(model(Tensor::full(group.runtime(), {300}, 1))));
      EXPECT_THAT(model.first.weight.grad().to_vector<float>(), Each(expected));
    }
    EXPECT_EQ(dist::whole_tensors(model.state_dict(), model, group).at("second.weight").shape,
              Shape{300});
  });
}

TEST(Fsdp, NamesTheUnitsWhenRanksRunDifferentOnes) {
  for (const std::string skipped : {"a", "b", "c"}) {
    run_members(dist::Membership::new_job(2), [&](Runtime& runtime,
                                                  const dist::Membership& member) {
      ProcessGroup group(runtime, member);
      ThreeScales model;
      Fsdp fsdp(model, group);
      const auto forward = [&] {
        Variable x = Tensor::full(runtime, {200}, 1);
        if (group.rank() == 0 || skipped != "a") x = model.a(x);
        if (group.rank() == 0 || skipped != "b") x = model.b(x);
        if (group.rank() == 0 || skipped != "c") x = model.c(x);
        return x;
      };
      EXPECT_THAT(error_of([&] { fsdp.forward(forward).value().to_vector<float>(); }),
                  AllOf(HasSubstr("FSDP's"), HasSubstr("unit " + skipped), HasSubstr("rank 1")));
    });
  }
}

TEST(Fsdp, NamesMisuse) {
  on_cpus(2, [](ProcessGroup& group) {
    ThreeScales other;
    EXPECT_THAT(error_of([&] { Fsdp(other, group, {.units = by_size(1 + 999 * group.rank())}); }),
                HasSubstr("FSDP's units and options"));
    Scale model(4);
    Fsdp fsdp(model, group);
    const Tensor x = Tensor::full(group.runtime(), {4}, 1);
    EXPECT_THAT(error_of([&] { model.forward(x); }), HasSubstr("weight: is sharded"));
    EXPECT_THAT(error_of([&] { sum(model(x)).backward(); }), HasSubstr("backward(loss)"));
    EXPECT_THAT(error_of([&] { fsdp.backward({}, 0); }), HasSubstr("an empty batch"));
    EXPECT_THAT(error_of([&] { model(x.slice(0, 0, 3)); }), HasSubstr("multiply"));
    EXPECT_THAT(error_of([&] { dist::DataParallel(model, group); }), HasSubstr("sharded"));
    const Variable loss = sum(model(x));
    fsdp.close();
    EXPECT_THAT(error_of([&] { loss.backward(); }), HasSubstr("closed"));
    EXPECT_THAT(error_of([&] { model(x); }), HasSubstr("closed"));
  });
}

}  // namespace
}  // namespace coppice::test
