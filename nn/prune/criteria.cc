#include "nn/prune/criteria.h"

#include <algorithm>
#include <cmath>

#include "autograd/ops/ops.h"
#include "base/error.h"
#include "base/text.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

// `values` are those of the whole weight, in memory order.
Tensor own_part_of(const Parameter& weight, const std::vector<float>& values) {
  const Tensor flat = Tensor::from(weight.value().runtime(), {std::ssize(values)}, values);
  return held_part(weight, flat.unflatten(weight.shape(), Layout::kChannelsLast));
}

class Magnitude final : public Criterion {
 public:
  Tensor score(const Parameter& weight) override { return weight.value(); }
  bool ignores_sign() const override { return true; }
};

class Lamp final : public Criterion {
 public:
  Tensor score(const Parameter& weight) override {
    std::vector<float> values = whole_of(weight, weight.value()).flat().to_vector<float>();
    std::vector<std::pair<float, int64_t>> by_size;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (std::isnan(values[i])) fail_fmt("LAMP: {} holds a NaN", weight.name());
      if (values[i] != 0) by_size.emplace_back(std::abs(values[i]), i);
    }
    std::ranges::sort(by_size, std::greater());
    double squares_so_far = 0;
    for (const auto& [size, place] : by_size) {
      const double square = static_cast<double>(size) * size;
      squares_so_far += square;
      values[place] = static_cast<float>(square / squares_so_far);
    }
    return own_part_of(weight, values);
  }
};

class RandomScores final : public Criterion {
 public:
  void prepare(const Scoring& scoring) override { key_ = scoring.key; }

  Tensor score(const Parameter& weight) override {
    const Range held = weight.held();
    const std::vector<float> drawn =
        Initializer::uniform(1).draw(key_.with(weight.name()), held.begin, held.end);
    return Tensor::from(weight.value().runtime(), {held.size()}, drawn)
        .unflatten(weight.value().shape(), Layout::kChannelsLast);
  }

 private:
  RandomKey key_{0};
};

// A weight that backward did not reach has no effect on the output.
Variable sensitivity(const Parameter& weight) {
  return weight.has_grad() ? abs(weight.value() * weight.grad()) : weight.value() * 0;
}

class Snip final : public Criterion {
 public:
  void prepare(const Scoring& scoring) override {
    if (!scoring.compute_gradients) fail("SNIP: needs Scoring::compute_gradients");
    scoring.compute_gradients();  // It may unfreeze weights for the purpose.
    for (const Parameter& weight : scoring.weights) {
      if (weight.requires_grad()) continue;
      fail_fmt("SNIP: {} is frozen, and so has no gradient to score. Unfreeze or exclude it.",
               weight.name());
    }
    Runtime& runtime = scoring.weights.front().value().runtime();
    const Tensor total = Tensor::zeros(runtime, {1}, {DType::kFloat64});
    for (const Parameter& weight : scoring.weights) {
      total.add_in_place(sum(sensitivity(weight)).value());
    }
    ranks_sharing(scoring.weights)->sum(total);
    total_ = total.item();
    if (!std::isfinite(total_)) fail("SNIP: the gradients are not finite");
  }

  Tensor score(const Parameter& weight) override {
    return (sensitivity(weight) / (total_ > 0 ? total_ : 1)).value();
  }

 private:
  double total_ = 0;
};

class SynFlow final : public Criterion {
 public:
  void prepare(const Scoring& scoring) override {
    if (!scoring.declare_twin) fail("SynFlow: needs Scoring::declare_twin");
    Runtime& runtime = scoring.weights.front().value().runtime();
    if (!twin_) {
      twin_ = scoring.declare_twin();
      twin_->initialize(runtime, 0, DType::kFloat64);
      twin_->eval();
      twin_->set_requires_grad(true);
      parameters_ = twin_->named_parameters();
    }
    copy_magnitudes(scoring.model);
    const Tensor ones =
        Tensor::full(runtime, scoring.sample_shape, 1, {DType::kFloat64, Layout::kChannelsLast});
    const Variable flow = sum((*twin_)(ones));
    if (!std::isfinite(flow.item())) fail("SynFlow: this model's output overflows even fp64");
    flow.backward();
  }

  Tensor score(const Parameter& weight) override {
    return held_part(weight, sensitivity(parameters_.at(weight.name())).value());
  }
  int64_t rounds() const override { return 100; }

 private:
  void copy_magnitudes(const Module& model) {
    for (const Parameter& parameter : model.parameters()) {
      const Parameter& copy = parameters_.at(parameter.name());
      copy.value().copy_from(abs(whole_of(parameter, parameter.value())).value());
      copy.zero_grad();
    }
    const NamedTensors copies = twin_->buffers();
    for (const auto& [name, buffer] : model.buffers()) {
      copies.at(name).copy_from(is_floating(buffer.dtype()) ? abs(buffer).value() : buffer);
    }
  }

  std::unique_ptr<Module> twin_;
  std::map<std::string, Parameter> parameters_;
};

class GroupMagnitude final : public Criterion {
 public:
  Tensor score(const Parameter& weight) override {
    return (weight.value() * weight.value()).value();
  }
};

class NormScale final : public Criterion {
 public:
  Tensor score(const Parameter& weight) override {
    return weight.shape().rank() == 1 ? weight.value() : Tensor();
  }
  bool ignores_sign() const override { return true; }
};

class Taylor final : public Criterion {
 public:
  void prepare(const Scoring& scoring) override {
    constexpr int kBatches = 10;
    if (!scoring.compute_gradients) fail("Taylor: needs Scoring::compute_gradients");
    sums_.clear();
    for (int batch = 0; batch < kBatches; ++batch) {
      scoring.compute_gradients();
      for (const Parameter& weight : scoring.weights) {
        if (!weight.requires_grad()) continue;
        const Tensor term = sensitivity(weight).value();
        const auto [sum, is_first] = sums_.emplace(weight.name(), term);
        if (!is_first) sum->second.add_in_place(term);
      }
    }
  }

  Tensor score(const Parameter& weight) override { return sums_[weight.name()]; }

 private:
  NamedTensors sums_;
};

}  // namespace

std::unique_ptr<Criterion> magnitude_criterion() { return std::make_unique<Magnitude>(); }
std::unique_ptr<Criterion> lamp_criterion() { return std::make_unique<Lamp>(); }
std::unique_ptr<Criterion> random_criterion() { return std::make_unique<RandomScores>(); }
std::unique_ptr<Criterion> snip_criterion() { return std::make_unique<Snip>(); }
std::unique_ptr<Criterion> synflow_criterion() { return std::make_unique<SynFlow>(); }
std::unique_ptr<Criterion> group_magnitude_criterion() {
  return std::make_unique<GroupMagnitude>();
}
std::unique_ptr<Criterion> norm_scale_criterion() { return std::make_unique<NormScale>(); }
std::unique_ptr<Criterion> taylor_criterion() { return std::make_unique<Taylor>(); }

}  // namespace coppice::nn
