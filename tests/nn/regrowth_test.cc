#include "nn/prune/regrowth.h"

#include "autograd/ops/ops.h"
#include "dist/ddp/data_parallel.h"
#include "dist/fsdp/fsdp.h"
#include "nn/layers.h"
#include "nn/prune/masks.h"
#include "nn/slices.h"
#include "tensor/cpu/cpu_device.h"
#include "tests/dist/run_ranks.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using test::HasSubstr;
using test::is_close;

// The sparse model and the batch of make_regrowth_fixture.py.
class SparseNet : public Sequential {
 public:
  explicit SparseNet(Runtime& runtime) : fixture_(test::load_fixture(runtime, "regrowth")) {
    append<Conv2d>(3, 6, 3);
    append<ReLU>();
    append<Flatten>();
    append<Linear>(24, 5);
    initialize(runtime, 0);
    for (const Parameter& parameter : parameters()) {
      parameter.value().copy_from(stored("start", parameter));
      if (parameter.is_prunable()) parameter.set_mask(stored("first_mask", parameter));
    }
  }

  Tensor stored(const std::string& kind, const Parameter& weight) const {
    return held_part(weight, fixture_.at(kind + '/' + weight.name()));
  }
  Variable loss(Range rows = {0, 6}) {
    const auto part = [&](const char* name) {
      return fixture_.at(name).slice(0, rows.begin, rows.end);
    };
    return cross_entropy((*this)(part("images")), part("labels"));
  }
  int64_t rigl(const std::function<void()>& backward,
               const std::vector<std::string>& excluded = {}) {
    return regrow(*gradient_criterion(), {*this, RandomKey(0), backward},
                  cosine_fraction(0.3, 100.0 / 750), excluded);
  }
  bool has_mask(const std::string& kind, size_t layer) const {
    const Parameter weight = prunable_parameters(*this).at(layer);
    return is_close(weight.mask(), stored(kind, weight), 0);
  }

  void expect_pytorchs_update(int64_t moved) const {
    double added = 0;
    for (const Parameter& weight : prunable_parameters(*this)) {
      const std::string& name = weight.name();
      EXPECT_TRUE(is_close(weight.mask(), stored("mask", weight), 0)) << name;
      EXPECT_TRUE(is_close(weight.value(), stored("weight", weight), 0)) << name;
      EXPECT_FALSE(weight.wants_dense_grad()) << name;
      added += sum(fixture_.at("mask/" + name) > fixture_.at("first_mask/" + name)).item();
    }
    EXPECT_EQ(moved, added);
  }

 private:
  NamedTensors fixture_;
};

TEST(Regrowth, RiglIsThePapersUpdate) {
  Runtime runtime(cpu_device());
  SparseNet model(runtime);
  // What lies in a pruned place counts for nothing.
  for (const Parameter& weight : prunable_parameters(model)) {
    weight.value().copy_from(where(weight.mask(), weight.value(), 7).value());
  }
  model.expect_pytorchs_update(model.rigl([&] { model.loss().backward(); }));
}

TEST(Regrowth, RiglGrowsByTheSumOverTheRanks) {
  for (const bool is_sharded : {false, true}) {
    test::run_ranks(3, [&](dist::ProcessGroup& group) {
      SparseNet model(group.runtime());
      std::unique_ptr<dist::Parallelism> parallel;
      if (is_sharded) {
        parallel = std::make_unique<dist::Fsdp>(model, group);
      } else {
        parallel = std::make_unique<dist::DataParallel>(
            model, group, dist::DataParallelOptions{.live_only = true});
      }
      const auto backward = [&] {
        for (const Parameter& parameter : model.parameters()) parameter.zero_grad();
        parallel->backward(model.loss(Range{0, 6}.part(group.rank(), 3)));
      };
      backward();  // An ordinary step, in which only live gradients travel.
      model.expect_pytorchs_update(model.rigl(backward));
    });
  }
}

TEST(Regrowth, SetDropsTheSameWeightsAndGrowsWhereTheKeySays) {
  Runtime runtime(cpu_device());
  const auto mask_for = [&](uint64_t key) {
    SparseNet model(runtime);
    EXPECT_GT(regrow(*random_criterion(), {model, RandomKey(key)}, cosine_fraction(0.3, 2.0 / 15)),
              0);
    for (const Parameter& weight : prunable_parameters(model)) {
      EXPECT_EQ(sum(weight.mask()).item(), sum(model.stored("first_mask", weight)).item());
      EXPECT_EQ(sum(weight.mask() < model.stored("kept", weight)).item(), 0);
      const Variable expected = where(weight.mask(), model.stored("start", weight), 0);
      EXPECT_TRUE(is_close(weight.value(), expected.value(), 0));
    }
    return masks_of(model).at("0.weight").to_vector<uint8_t>();
  };
  EXPECT_EQ(mask_for(1), mask_for(1));
  EXPECT_NE(mask_for(1), mask_for(2));
}

TEST(Regrowth, LeavesExcludedFrozenAndUnusedLayersAlone) {
  Runtime runtime(cpu_device());
  for (const std::string reason : {"excluded", "frozen", "unused"}) {
    SparseNet model(runtime);
    const Parameter first = prunable_parameters(model).front();
    first.set_requires_grad(reason != "frozen");
    const auto backward = [&] {
      model.loss().backward();
      if (reason == "unused") first.zero_grad();
    };
    model.rigl(backward, {reason == "excluded" ? "0" : "other"});
    EXPECT_TRUE(model.has_mask("first_mask", 0)) << reason;
    EXPECT_TRUE(model.has_mask("mask", 1)) << reason;
    regrow(*random_criterion(), {model}, 0.5, {reason == "excluded" ? "0" : "other"});
    EXPECT_EQ(model.has_mask("first_mask", 0), reason != "unused") << reason;
  }
}

TEST(Regrowth, ADenseModelCostsNoGradient) {
  Runtime runtime(cpu_device());
  SparseNet model(runtime);
  for (const auto& [name, mask] : masks_of(model)) mask.fill(1);
  EXPECT_EQ(model.rigl([] { ADD_FAILURE(); }), 0);
}

TEST(Regrowth, NamesWhatIsWrong) {
  Runtime runtime(cpu_device());
  SparseNet model(runtime);
  EXPECT_THAT(test::error_of([&] { model.rigl({}); }), HasSubstr("compute_gradients"));
  EXPECT_THAT(test::error_of([&] { regrow(*random_criterion(), {model}, 30); }),
              HasSubstr("30 is not from 0 to 1"));
}

}  // namespace
}  // namespace coppice::nn
