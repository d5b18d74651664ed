#include "dist/parallelism/parallelism.h"

#include <algorithm>
#include <utility>

#include "autograd/generator.h"
#include "base/error.h"
#include "base/text.h"
#include "dist/collectives/agreement.h"
#include "dist/parallelism/buffer_mean.h"
#include "dist/parallelism/step_check.h"
#include "tensor/trace.h"

namespace coppice::dist {
namespace {

std::string line_about(const std::string& name, const Tensor& tensor) {
  return fmt::format("{} {} {}\n", name, tensor.dtype(), tensor.shape());
}

// A weight that has a mask on any rank gets rank 0's, which keeps everything if it had none.
void broadcast_masks(const nn::Module& model, ProcessGroup& group) {
  const std::vector<nn::Parameter> parameters = model.parameters();
  std::string own;
  for (const nn::Parameter& parameter : parameters)
    own += parameter.mask().is_defined() ? 'y' : 'n';
  const std::vector<std::string> all = group.all_gather_text("which weights have masks", own);
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (std::ranges::none_of(all, [i](const std::string& has) { return has[i] == 'y'; })) continue;
    const nn::Parameter& parameter = parameters[i];
    if (!parameter.mask().is_defined()) {
      parameter.set_mask(Tensor::full(group.runtime(), parameter.shape(), 1, {DType::kBool}));
    }
    group.broadcast(parameter.mask());
  }
}

}  // namespace

void Parallelism::replicate(const nn::Module& model, ProcessGroup& group) {
  // Parameters are listed as declared, because that order decides the buckets.
  std::string outline;
  for (const nn::Parameter& parameter : model.parameters()) {
    if (parameter.is_sharded()) fail("DataParallel: the model is sharded. Use FSDP alone.");
    outline += line_about(parameter.name() + (parameter.requires_grad() ? "" : ", frozen,"),
                          parameter.value());
  }
  for (const auto& [name, buffer] : model.buffers()) outline += line_about(name, buffer);
  require_same_on_all_ranks(group, "the model", outline);
  for (const auto& [name, tensor] : model.state_dict()) group.broadcast(tensor);
  broadcast_masks(model, group);
  model.apply_masks();
}

Parallelism::Parallelism(const char* name, ProcessGroup& group) : group_(group), name_(name) {}

Parallelism::~Parallelism() = default;

void Parallelism::check_accumulate(int64_t accumulate) const {
  const int64_t most = kMaxShards / group_->size();
  if (accumulate >= 1 && accumulate <= most) return;
  refuse_fmt("{}: `accumulate` must be from 1 to {}, not {}", name_, most, accumulate);
}

void Parallelism::set_up(const nn::Module& model, Plan plan) {
  ProcessGroup& group = *group_;
  shard_count_ = plan.shard_count;
  own_shards_ = Range{0, shard_count_}.part(group.rank(), group.size());
  buffer_sync_ = plan.buffers;
  if (plan.buffers != BufferSync::kNone && shard_count_ > 1 && !model.buffers().empty()) {
    const bool is_plain = !plan.has_fixed_order && shard_count_ == group.size();
    buffers_ = std::make_unique<BufferMean>(model, is_plain ? 0 : shard_count_, group);
  }
  // Each shard of each step gets random numbers of its own, which follow from rank 0's seed.
  model.visit("", [&](const std::string&, const nn::Module& module) {
    const std::shared_ptr<Generator>& generator = module.generator();
    if (!generator || std::ranges::count(generators_, generator) > 0) return;
    generators_.push_back(generator);
    group.broadcast(generator->state());
    generator->begin_shard(own_shards().begin);
  });
  // For random ops outside any call of a module.
  if (!generators_.empty()) group.runtime().state<RandomState>().use(generators_.front());
  check_ = std::make_shared<StepCheck>(name_, group, std::move(plan.replicated),
                                       plan.captures_depend_on_masks);
}

void Parallelism::backward(const Variable& loss, double share) {
  require_one_shard_each("backward");
  backward_shard(group_->rank(), {loss, share});
}

void Parallelism::backward_shards(const std::function<ShardLoss(int64_t shard)>& forward) {
  require_idle("backward_shards");
  for (int64_t shard = own_shards().begin; shard < own_shards().end; ++shard) {
    begin_shard(shard);
    backward_shard(shard, forward(shard));
  }
}

void Parallelism::begin_shard(int64_t shard) {
  require_idle("begin_shard");
  if (own_shards().size() == 1) return;  // The end of the last step has prepared it.
  if (shard == own_shards().begin) {
    drop_unfinished_step();  // A forward pass may have thrown.
    if (buffers_) buffers_->note_start();
  }
  for (const auto& generator : generators_) generator->begin_shard(shard);
}

void Parallelism::backward_shard(int64_t shard, const ShardLoss& input) {
  require_idle("backward_shard");
  const Range own = own_shards();
  if (shard < own.begin || shard >= own.end) {
    fail_fmt("{}::backward_shard: this rank has shards {} to {}, not {}", name_, own.begin,
             own.end - 1, shard);
  }
  const bool is_last = shard + 1 == own.end;
  run_pass(shard, input, is_last);
  if (is_last || !buffers_ || is_local_) return;
  buffers_->set_aside(shard, buffer_weight(shard, input.share));
  unsummed_share_ = 0;
}

void Parallelism::run_pass(int64_t shard, const ShardLoss& input, bool is_last) {
  if (!(input.share >= 0 && input.share <= 1)) {
    fail_fmt("{}::backward: a share of the batch is from 0 to 1, not {}", name_, input.share);
  }
  if (input.loss.is_defined() && input.loss.shape().count() != 1) {
    fail_fmt("{}::backward: the loss has shape {}. Pass its mean.", name_, input.loss.shape());
  }
  const Pass pass{shard, !unsummed_share_, is_last};
  const double share = unsummed_share_.value_or(0) + input.share;
  state_ = State::kInBackward;
  has_sent_ = false;
  Runtime& runtime = group_->runtime();
  const Trace& trace = Trace::of(runtime);
  try {
    // From this span, a trace's summary tells how much communication backward has hidden.
    trace.begin(runtime.stream(), {"backward", Activity::kPhase, "backward"});
    backward_pass(input, pass);  // DDP's is in ddp/data_parallel.cc. It calls run_backward().
    trace.end(runtime.stream(), "backward");
    if (is_last && buffers_ && !is_local_) {
      buffers_->average(*group_, shard, buffer_weight(shard, share));
    }
  } catch (...) {
    // In a capture, nothing was really sent.
    state_ = has_sent_ && !runtime.is_capturing() ? State::kFailed : State::kIdle;
    drop_unfinished_step();
    throw;
  }
  state_ = State::kIdle;
  unsummed_share_ = is_last ? std::nullopt : std::optional(share);
  if (check_) check_->add(input);
  if (!is_last) return;
  for (const auto& generator : generators_) {
    generator->next_step();
    generator->begin_shard(own_shards().begin);
  }
  // Last, when the sums have brought the ranks together anyway.
  if (check_) check_->finish_step(has_joined_);
}

// Weighting each shard's mean by its share makes a plain sum the mean over all samples.
// Variable::backward() only checks its arguments, and hands the seed to autograd/engine.cc.
void Parallelism::run_backward(const ShardLoss& input) {
  const Variable& loss = input.loss;
  loss.backward(Tensor::full(loss.runtime(), loss.shape(), input.share, {.dtype = loss.dtype()}));
}

double Parallelism::buffer_weight(int64_t shard, double share) const {
  if (buffer_sync_ == BufferSync::kMean) return share;
  return shard == 0 ? 1 : 0;
}

void Parallelism::drop_unfinished_step() {
  unsummed_share_.reset();
  if (check_) check_->reset();
}

void Parallelism::close() {
  state_ = State::kClosed;
  check_.reset();
  generators_.clear();
  buffers_.reset();
}

void Parallelism::require_open(const char* op) const {
  if (state_ == State::kClosed) fail_fmt("{}::{}: it is closed", name_, op);
  if (state_ == State::kFailed) {
    fail_fmt("{}::{}: an earlier backward failed halfway through its collectives", name_, op);
  }
}

void Parallelism::require_idle(const char* op) const {
  require_open(op);
  if (state_ == State::kInBackward) fail_fmt("{}::{}: backward is still running", name_, op);
}

void Parallelism::require_one_shard_each(const char* op) const {
  require_idle(op);
  if (shard_count_ == group_->size()) return;
  fail_fmt("{}::{}: a step has {} shards, so call backward_shards()", name_, op, shard_count_);
}

}  // namespace coppice::dist
