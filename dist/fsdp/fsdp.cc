#include "dist/fsdp/fsdp.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "dist/agreement.h"
#include "dist/fsdp/passes.h"
#include "dist/fsdp/wrapping.h"
#include "dist/group_sum.h"

namespace coppice::dist {
namespace {

void check_options(const FsdpOptions& options, int ranks) {
  for (const DType precision : {options.parameter_precision, options.reduction_precision}) {
    if (precision == DType::kFloat32 || precision == DType::kBFloat16) continue;
    refuse_fmt("FSDP: a precision must be fp32 or bf16, not {}", precision);
  }
  if (options.accumulate < 1 || options.accumulate > kMaxShards / ranks) {
    refuse_fmt("FSDP: `accumulate` must be from 1 to {}, not {}", kMaxShards / ranks,
               options.accumulate);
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

void shard(Unit& unit, const std::weak_ptr<Passes>& passes,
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
  check_options(options, group.size());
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
  for (const auto& unit : passes_->units()) shard(*unit, passes_, ranks);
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
