#include "dist/fsdp/fsdp.h"

#include <algorithm>

#include "base/error.h"
#include "dist/agreement.h"
#include "dist/buffer_mean.h"
#include "dist/fsdp/passes.h"
#include "dist/fsdp/wrapping.h"
#include "dist/group_sum.h"
#include "dist/replica.h"
#include "dist/shard_generators.h"
#include "dist/step_check.h"

namespace coppice::dist {
namespace {

void check_options(const FsdpOptions& options, int ranks) {
  for (const DType precision : {options.parameter_precision, options.reduction_precision}) {
    if (precision == DType::kFloat32 || precision == DType::kBFloat16) continue;
    refuse_input("FSDP: a precision must be fp32 or bf16, not ", precision);
  }
  if (options.accumulate < 1 || options.accumulate > kMaxShards / ranks) {
    refuse_input("FSDP: `accumulate` must be from 1 to ", kMaxShards / ranks, ", not ",
                 options.accumulate);
  }
}

// All that decides what the ranks send each other.
std::string outline_of(const std::vector<UnitPlan>& plans, const FsdpOptions& options) {
  std::string outline =
      concat_text("parameter precision ", options.parameter_precision, "\nreduction precision ",
                  options.reduction_precision, "\nprefetch ", options.prefetch ? "on" : "off",
                  "\naccumulate ", options.accumulate, '\n');
  for (const UnitPlan& plan : plans) {
    for (const nn::Parameter& parameter : plan.parameters) {
      outline += concat_text(plan.name, " has a parameter of shape ", parameter.shape(), '\n');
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
    : group_(group), accumulate_(options.accumulate) {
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
  if (shard_count() > 1 && !model.buffers().empty()) {
    buffers_ = std::make_unique<BufferMean>(model, accumulate_ > 1 ? shard_count() : 0, group);
  }
  generators_ = std::make_unique<ShardGenerators>(model, group, own_shards().begin);
  check_ = std::make_shared<StepCheck>("FSDP", group, std::vector<nn::Parameter>(), false);
}

FullyShardedDataParallel::~FullyShardedDataParallel() { close(); }

Variable FullyShardedDataParallel::forward(const std::function<Variable()>& run) {
  return passes("forward").call(nullptr, {}, [&](const Variable&) { return run(); });
}

void FullyShardedDataParallel::backward(const Variable& loss, double share) {
  if (accumulate_ > 1) fail("FSDP: with `accumulate`, call backward_shards() and not backward()");
  backward_shards([&](int64_t) { return ShardLoss{loss, share}; });
}

void FullyShardedDataParallel::backward_shards(
    const std::function<ShardLoss(int64_t shard)>& forward) {
  passes("backward");
  const Range own = own_shards();
  if (check_) check_->reset();
  if (buffers_ && own.size() > 1) buffers_->note_start();
  for (int64_t shard = own.begin; shard < own.end; ++shard) {
    if (own.size() > 1) generators_->begin_shard(shard);
    const ShardLoss input = forward(shard);
    propagate(input);
    if (check_) check_->add(input);
    if (!buffers_) continue;
    if (shard + 1 < own.end) {
      buffers_->set_aside(shard, input.share);
    } else {
      buffers_->start(*group_, shard, input.share);
      buffers_->finish();
    }
  }
  generators_->next_step();
  if (check_) check_->finish_step(/*has_joined=*/false);
}

Range FullyShardedDataParallel::own_shards() const {
  return Range{0, shard_count()}.part(group_->rank(), group_->size());
}

void FullyShardedDataParallel::propagate(const ShardLoss& input) {
  Passes& open = passes("backward");
  const Variable& loss = input.loss;
  if (!loss.requires_grad() || loss.shape().count() != 1) {
    fail("FSDP: backward needs a mean loss that was computed from the model. A rank with no ",
         "samples runs the model on an empty batch, and passes a share of 0.");
  }
  if (!(input.share >= 0 && input.share <= 1)) {
    fail("FSDP: a share of the batch is from 0 to 1, not ", input.share);
  }
  try {
    open.backward([&] {
      loss.backward(Tensor::full(loss.runtime(), loss.shape(), input.share, {loss.dtype()}));
    });
    mark_used_parameters();
  } catch (...) {
    // This rank is out of step with the others now, unless nothing was really sent.
    has_failed_ = group_->size() > 1 && !group_->runtime().is_capturing();
    throw;
  }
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
    group_->runtime().forbid_in_capture(concat_text("gives ", reduced[unused[0]].name(),
                                                    " no gradient, and so must ask other ranks")
                                            .c_str());
    counts = votes.to_vector<float>();
  }
  for (size_t i = 0; i < reduced.size(); ++i) {
    if (counts[i] > 0) reduced[i].mark_grad_present();
  }
}

void FullyShardedDataParallel::close() {
  hooks_.clear();
  check_.reset();
  generators_.reset();
  buffers_.reset();
  passes_.reset();
}

Passes& FullyShardedDataParallel::passes(const char* op) const {
  if (!passes_) fail("FSDP: cannot run ", op, ": it is closed");
  if (has_failed_) fail("FSDP: cannot run ", op, ": an earlier backward failed halfway");
  return *passes_;
}

}  // namespace coppice::dist
