#include "nn/prune/criteria.h"

#include "autograd/ops/ops.h"
#include "base/text.h"
#include "dist/fsdp/fsdp.h"
#include "nn/flops.h"
#include "nn/layers.h"
#include "nn/models/models.h"
#include "nn/prune/allocation.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "nn/prune/sparse_state.h"
#include "nn/slices.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/dist/run_ranks.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using test::ElementsAre;
using test::HasSubstr;
using test::is_close;

// The model of make_pruning_fixtures.py.
std::unique_ptr<Module> declare() {
  auto model = std::make_unique<Sequential>();
  model->append<Conv2d>(3, 8, 3, Conv2dOptions{.padding = 1});
  model->append<BatchNorm2d>(8);
  model->append<ReLU>();
  model->append<Conv2d>(8, 4, 3);
  model->append<ReLU>();
  model->append<Flatten>();
  model->append<Linear>(36, 5);
  return model;
}

// That model with PyTorch's weights, whole or sharded.
class Subject {
 public:
  explicit Subject(Runtime& runtime, dist::ProcessGroup* group = nullptr)
      : fixture_(test::load_fixture(runtime, "pruning")) {
    model->initialize(runtime, 0);
    model->load_state_dict(part("start"));
    if (group != nullptr) fsdp_.emplace(*model, *group);
  }

  NamedTensors part(const std::string& kind) const {
    NamedTensors tensors;
    for (const auto& [name, tensor] : fixture_) {
      if (name.starts_with(kind + '/')) tensors[name.substr(kind.size() + 1)] = tensor;
    }
    return tensors;
  }

  // Each rank takes the whole batch, so that norms see what PyTorch's did.
  Scoring scoring() {
    const auto backward = [this] {
      const Variable loss = cross_entropy((*model)(fixture_.at("images")), fixture_.at("labels"));
      fsdp_ ? fsdp_->backward(loss) : loss.backward();
    };
    return {*model, RandomKey(3), backward, declare, {1, 3, 5, 5}, prunable_parameters(*model)};
  }

  void expect_masks(const std::string& kind) const {
    for (const Parameter& weight : prunable_parameters(*model)) {
      EXPECT_TRUE(is_close(weight.mask(), held_part(weight, part(kind).at(weight.name())), 0))
          << kind << ' ' << weight.name();
    }
  }

  // Scores may be tiny, so the tolerance is a share of the layer's largest.
  void expect_scores(Criterion& criterion, const std::string& kind, double tolerance) {
    criterion.prepare(scoring());
    for (const Parameter& weight : prunable_parameters(*model)) {
      const Tensor expected = part(kind).at(weight.name());
      const double largest = max(expected).item();
      EXPECT_TRUE(is_close((cast(criterion.score(weight), expected.dtype()) / largest).value(),
                           held_part(weight, (expected / largest).value()), tolerance))
          << kind << ' ' << weight.name();
    }
  }

  std::vector<int64_t> live() const { return live_counts(prunable_parameters(*model)); }

  const std::unique_ptr<Module> model = declare();

 private:
  NamedTensors fixture_;
  std::optional<dist::Fsdp> fsdp_;
};

// Runs `check` on the whole model, and on slices that end within layers and groups.
void whole_and_sharded(const std::function<void(Subject&)>& check) {
  {
    Runtime runtime(cpu_device());
    Subject subject(runtime);
    check(subject);
  }
  test::run_ranks(3, [&](dist::ProcessGroup& group) {
    Subject subject(group.runtime(), &group);
    check(subject);
  });
}

TEST(Criteria, MagnitudeMasksArePyTorchs) {
  for (const Scope scope : {Scope::kGlobal, Scope::kLayer}) {
    whole_and_sharded([&](Subject& subject) {
      for (const char* level : {"1", "2"}) {
        prune(*magnitude_criterion(), subject.scoring(), Rate{0.3}, {.scope = scope});
        subject.expect_masks(
            fmt::format("{}{}", scope == Scope::kGlobal ? "global" : "layer", level));
      }
    });
  }
}

TEST(Criteria, ScoresAreThePapers) {
  whole_and_sharded([](Subject& subject) {
    subject.expect_scores(*lamp_criterion(), "lamp", 1e-7);
    subject.expect_scores(*synflow_criterion(), "synflow", 1e-12);
    subject.expect_scores(*snip_criterion(), "snip", 1e-5);
  });
}

TEST(Criteria, AHundredRoundsOfSynFlowEndOnPyTorchsMasks) {
  whole_and_sharded([](Subject& subject) {
    prune(*synflow_criterion(), subject.scoring(), Sparsity{0.9});
    subject.expect_masks("synflow_masks");
  });
}

TEST(Criteria, RandomMasksFollowTheKeyAndNotTheSlices) {
  Runtime runtime(cpu_device());
  const auto draw = [&](uint64_t key) {
    Subject subject(runtime);
    prune(*random_criterion(), {*subject.model, RandomKey(key)}, Sparsity{0.5});
    return masks_of(*subject.model).at("3.weight").flat().to_vector<uint8_t>();
  };
  const std::vector<uint8_t> expected = draw(3);
  EXPECT_NE(draw(4), expected);
  whole_and_sharded([&](Subject& subject) {
    prune(*random_criterion(), subject.scoring(), Sparsity{0.5});
    const Parameter weight = subject.model->named_parameters().at("3.weight");
    EXPECT_EQ(whole_of(weight, weight.mask().to(DType::kFloat32)).flat().to_vector<uint8_t>(),
              expected);
  });
}

TEST(Patterns, KeepTheBestTwoOfFourInOneStepOrSeveral) {
  for (const double rate : {0.2, 1.0}) {
    whole_and_sharded([&](Subject& subject) {
      for (int level = 0; level < 4; ++level) {
        prune(*magnitude_criterion(), subject.scoring(), Rate{rate}, {.pattern = Pattern{2, 4}});
      }
      subject.expect_masks("two_of_four");
    });
  }
}

TEST(Amounts, AreMetInTheLayersThatTakePart) {
  whole_and_sharded([](Subject& subject) {
    const auto criterion = magnitude_criterion();
    prune(*criterion, subject.scoring(), Sparsity{0.25}, {.excluded = {"0", "6.w*"}});
    EXPECT_THAT(subject.live(), ElementsAre(216, 216, 180));
    prune(*criterion, subject.scoring(),
          KeptCounts{{"0.weight", 200}, {"3.weight", 280}, {"6.weight", 170}});
    EXPECT_THAT(subject.live(), ElementsAre(200, 216, 170));

    std::vector<int64_t> large;
    for (const char* name : {"0.weight", "3.weight", "6.weight"}) {
      large.push_back(std::ranges::count_if(subject.part("start").at(name).to_vector<float>(),
                                            [](float value) { return std::abs(value) >= 0.1F; }));
    }
    prune(*criterion, subject.scoring(), Threshold{0.1});
    EXPECT_EQ(subject.live(), large);
  });
}

TEST(Amounts, ErkSharesBySizesAndPassesOnWhatALayerCannotHold) {
  const std::vector<Shape> shapes = {{10, 10}, {20, 40}, {2, 2, 3, 3}};  // Sums: 20, 60, 10.
  EXPECT_THAT(erk_counts(shapes, {100, 800, 36}, 90), ElementsAre(20, 60, 10));
  EXPECT_THAT(erk_counts(shapes, {100, 800, 36}, 396), ElementsAre(90, 270, 36));
  EXPECT_THAT(erk_counts(shapes, {100, 800, 36}, 936), ElementsAre(100, 800, 36));
  EXPECT_THAT(erk_counts(shapes, {100, 800, 36}, 0), ElementsAre(0, 0, 0));
}

TEST(Amounts, GradualPruningIsCubic) {
  EXPECT_DOUBLE_EQ(cubic_sparsity(0.1, 0.9, 0), 0.1);
  EXPECT_DOUBLE_EQ(cubic_sparsity(0.1, 0.9, 0.5), 0.8);
  EXPECT_DOUBLE_EQ(cubic_sparsity(0.1, 0.9, 1), 0.9);
}

TEST(OwnCriterion, MayScoreBelowZeroAndIsToldOfAWrongShape) {
  struct Signed final : Criterion {
    Tensor score(const Parameter& weight) override { return weight.value(); }
  } by_value;
  struct Flat final : Criterion {
    Tensor score(const Parameter& weight) override { return weight.value().flat(); }
  } flat;
  Runtime runtime(cpu_device());
  Subject subject(runtime);
  prune(by_value, subject.scoring(), Sparsity{0.7});
  for (const Parameter& weight : prunable_parameters(*subject.model)) {
    EXPECT_EQ(min(weight.value()).item(), 0);
  }
  EXPECT_THAT(test::error_of([&] { prune(flat, subject.scoring(), Rate{0.1}); }),
              HasSubstr("must score 0.weight in the shape"));
}

// The published counts, of multiply-adds, are 40.8 million and 1.81 billion.
TEST(WeightUses, AddUpToThePublishedCounts) {
  const auto multiplications = [](int depth, const ModelSpec& spec) {
    Runtime runtime(cpu_device());
    const auto model = resnet(spec, resnet_config(depth));
    double all = 0;
    for (const auto& [name, uses] : weight_uses(runtime, *model, {1, 3, spec.height, spec.width})) {
      all += static_cast<double>(uses * model->named_parameters().at(name).shape().count());
    }
    return all;
  };
  EXPECT_NEAR(multiplications(20, {3, 32, 32, 10}), 40.8e6, 0.05e6);
  EXPECT_NEAR(multiplications(18, {3, 224, 224, 1000}), 1.814e9, 0.001e9);
}

class SparseFiles : public ::testing::Test {
 protected:
  // PyTorch's own state dict, after its first global pruning.
  SparseState pruned() { return sparse_state_of(lazily(subject_.part("pruned")), "theirs"); }
  void expect_pruned(const SparseState& state) {
    Subject loaded(runtime_);
    load_weights(*loaded.model, state.weights, "weights");
    const NamedTensors before_masks = loaded.model->state_dict();
    prune_by_magnitude(*subject_.model, 0.3);
    for (const auto& [name, value] : subject_.model->state_dict()) {
      EXPECT_TRUE(is_close(before_masks.at(name), value, 0)) << name;
    }
    load_masks(*loaded.model, state.masks, "masks");
    loaded.expect_masks("global1");
  }

  Runtime runtime_{cpu_device()};
  Subject subject_{runtime_};
};

TEST_F(SparseFiles, PyTorchsFormIsRead) { expect_pruned(pruned()); }

TEST_F(SparseFiles, PyTorchsFormIsWrittenWithItsNamesAndMasks) {
  const LazyTensors ours = in_pytorch_form(pruned());
  const NamedTensors theirs = subject_.part("pruned");
  ASSERT_EQ(ours.size(), theirs.size());
  for (const auto& [name, tensor] : theirs) {
    EXPECT_EQ(ours.at(name).dtype, tensor.dtype());
    EXPECT_TRUE(name.ends_with("_orig") || is_close(ours.at(name).get(), tensor, 0)) << name;
  }
}

TEST_F(SparseFiles, TheCompactFormComesBackWhole) {
  expect_pruned(sparse_state_of(in_compact_form(pruned()), "ours"));
}

TEST_F(SparseFiles, VersionOneOfTheCompactFormOpens) {
  expect_pruned(
      sparse_state_of(open_safetensors(runtime_, "tests/fixtures/compact_v1.safetensors"), "v1"));
}

TEST_F(SparseFiles, MasksAreFoundWithoutTheirWeights) {
  NamedTensors buffers = subject_.part("pruned");
  std::erase_if(buffers, [](const auto& entry) { return entry.first.ends_with("_orig"); });
  load_masks(*subject_.model, masks_in(lazily(buffers), "buffers"), "buffers");
  subject_.expect_masks("global1");
  EXPECT_THAT(test::input_error_of(
                  [&] { masks_in(lazily(subject_.part("start")), "f").at("0.weight").get(); }),
              HasSubstr("more than zeros and ones"));
}

TEST_F(SparseFiles, ADamagedCompactFileIsRefused) {
  const auto error_with = [&](const std::string& name, const std::vector<int64_t>& values) {
    LazyTensors file = in_compact_form(pruned());
    file[name] = lazily({{name, Tensor::from(runtime_, {std::ssize(values)}, values)}}).at(name);
    return test::input_error_of([&] { sparse_state_of(file, "f").weights.at("6.weight").get(); });
  };
  EXPECT_THAT(error_with("compact_format", {2}), HasSubstr("newer Coppice"));
  EXPECT_THAT(error_with("6.weight.values", {1, 2}), HasSubstr("has 2 values for"));
  for (const int64_t size : {int64_t{-5}, int64_t{0}, int64_t{4}, int64_t{1} << 62}) {
    EXPECT_THAT(error_with("6.weight.shape", {size, 36}), HasSubstr("does not fit its bits"));
  }
}

}  // namespace
}  // namespace coppice::nn
