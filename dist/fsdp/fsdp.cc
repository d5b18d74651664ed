#include "dist/fsdp/fsdp.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "dist/collectives/agreement.h"
#include "dist/fsdp/passes.h"
#include "dist/parallelism/group_sum.h"

namespace coppice::dist {
namespace {

struct UnitPlan {
  nn::Module* module;
  std::string name;
  std::vector<nn::Parameter> parameters;  // May be none.
};

// The model and then the modules that `policy` chooses, in order of declaration. Each parameter is
// in exactly one.
std::vector<UnitPlan> plan_units(nn::Module& model, const WrapPolicy& policy) {
  std::vector<nn::Module*> chosen = policy ? policy(model) : std::vector<nn::Module*>();
  std::erase(chosen, &model);
  std::vector<UnitPlan> plans = {{&model, "the root unit"}};
  model.visit("", [&](const std::string& prefix, const nn::Module& module) {
    const auto found = std::ranges::find(chosen, &module);
    if (found == chosen.end()) return;
    plans.push_back({*found, "unit " + prefix.substr(0, prefix.size() - 1)});
    std::erase(chosen, &module);
  });
  if (!chosen.empty()) fail("FSDP: the wrap policy chose a module that is not part of the model");

  // A module is declared before those within it, so backwards the innermost has the first pick.
  std::vector<nn::Parameter> taken;
  for (UnitPlan& plan : plans | std::views::reverse) {
    for (const nn::Parameter& parameter : plan.module->parameters()) {
      if (std::ranges::find(taken, parameter) != taken.end()) continue;
      taken.push_back(parameter);
      plan.parameters.push_back(parameter);
    }
  }
  return plans;
}

void check_precisions(const FsdpOptions& options) {
  for (const DType precision : {options.parameter_precision, options.reduction_precision}) {
    if (precision == DType::kFloat32 || precision == DType::kBFloat16) continue;
    refuse_fmt("FSDP: a precision must be fp32 or bf16, not {}", precision);
  }
}

// All that decides what the ranks send each other.
std::string outline_of(const std::vector<UnitPlan>& plans, const FsdpOptions& options) {
  std::string outline =
      fmt::format("parameter precision {}\nreduction precision {}\nprefetch {}\naccumulate {}\n",
                  options.parameter_precision, options.reduction_precision,
                  options.prefetch ? "on" : "off", options.accumulate);
  for (const UnitPlan& plan : plans) {
    for (const nn::Parameter& parameter : plan.parameters) {
      outline += fmt::format("{} has a parameter of shape {}\n", plan.name, parameter.shape());
    }
  }
  return outline;
}

void keep_own_slices(Unit& unit, const std::weak_ptr<Passes>& passes,
                     const std::shared_ptr<nn::RankSum>& ranks) {
  for (size_t i = 0; i < unit.parameters().size(); ++i) {
    const auto whole = [passes, &unit, i] {
      const std::shared_ptr<Passes> alive = passes.lock();
      if (!alive) fail("a sharded model was run after its FullyShardedDataParallel had closed");
      return alive->whole(unit, i);
    };
    unit.parameters()[i].shard(unit.held(i), whole, ranks);
  }
}

}  // namespace

FullyShardedDataParallel::FullyShardedDataParallel(nn::Module& model, ProcessGroup& group,
                                                   const Options& options)
    : Parallelism("FSDP", group) {
  check_precisions(options);
  check_accumulate(options.accumulate);
  const std::vector<nn::Parameter> parameters = model.parameters();
  if (parameters.empty()) fail("FSDP: the model has no parameters");
  const std::vector<UnitPlan> plans = plan_units(model, options.units);
  require_same_on_all_ranks(group, "FSDP's units and options", outline_of(plans, options));

  std::vector<std::unique_ptr<Unit>> units;
  for (const UnitPlan& plan : plans) {
    Unit* unit = nullptr;
    if (!plan.parameters.empty()) {
      unit = units.emplace_back(std::make_unique<Unit>(plan.name, plan.parameters, group)).get();
    }
    hooks_.push_back(
        plan.module->wrap([this, unit](const Variable& input, const nn::Module::Forward& inner) {
          return passes("forward").call(unit, input, inner);
        }));
  }
  const bool is_initialized = !parameters.front().name().empty();
  if (is_initialized) replicate(model, group);
  passes_ = std::make_shared<Passes>(std::move(units), group, options);
  const auto ranks = std::make_shared<GroupSum>(group);
  for (const auto& unit : passes_->units()) keep_own_slices(*unit, passes_, ranks);
  if (!is_initialized) model.initialize(group.runtime(), options.seed);
  for (const auto& unit : passes_->units()) unit->allocate_gradients();

  for (const auto& [name, buffer] : model.buffers()) group.broadcast(buffer);
  set_up(model, {.shard_count = options.accumulate * group.size()});
}

FullyShardedDataParallel::~FullyShardedDataParallel() = default;

Variable FullyShardedDataParallel::forward(const std::function<Variable()>& run) {
  return passes("forward").call(nullptr, {}, [&](const Variable&) { return run(); });
}

// Every pass sums its gradients, since no rank has room to keep them whole.
void FullyShardedDataParallel::backward_pass(const ShardLoss& input, const Pass&) {
  if (!input.loss.requires_grad()) {
    fail(
        "FSDP: backward needs a mean loss that was computed from the model. A rank with no samples "
        "runs the model on an empty batch, and passes a share of 0.");
  }
  has_sent_ = group_->size() > 1;
  passes_->backward([&] { run_backward(input); });
  mark_used_parameters();
}

// A parameter that no rank used gets no gradient, so that weight decay and momentum pass it over.
void FullyShardedDataParallel::mark_used_parameters() const {
  std::vector<nn::Parameter> reduced;
  std::vector<int64_t> unused;  // Places in `reduced`.
  for (const auto& unit : passes_->units()) {
    for (size_t i = 0; unit->was_reduced() && i < unit->parameters().size(); ++i) {
      if (!unit->parameters()[i].requires_grad()) continue;
      if (!unit->was_used(i)) unused.push_back(std::ssize(reduced));
      reduced.push_back(unit->parameters()[i]);
    }
  }
  const Tensor votes = Tensor::full(group_->runtime(), {std::ssize(reduced)}, 1);
  for (const int64_t place : unused) votes.select(0, place).fill(0);
  group_->all_reduce(votes);
  std::vector<float> counts(reduced.size(), 1);
  if (!unused.empty()) {
    group_->runtime().forbid_in_capture(
        fmt::format("gives {} no gradient, and so must ask other ranks", reduced[unused[0]].name())
            .c_str());
    counts = votes.to_vector<float>();
  }
  for (size_t i = 0; i < reduced.size(); ++i) {
    if (counts[i] > 0) reduced[i].mark_grad_present();
  }
}

void FullyShardedDataParallel::close() {
  Parallelism::close();
  hooks_.clear();
  passes_.reset();
}

Passes& FullyShardedDataParallel::passes(const char* op) const {
  require_open(op);
  return *passes_;
}

}  // namespace coppice::dist
