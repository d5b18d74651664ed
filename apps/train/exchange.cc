#include "apps/train/exchange.h"

#include <algorithm>
#include <utility>

#include "dist/methods/power_sgd.h"
#include "dist/methods/top_k.h"

namespace coppice::app {
namespace {

constexpr const char* kRanksPrefix = "ranks/";
constexpr const char* kRoundSteps = "exchange/round_steps";

std::shared_ptr<dist::Compressor> make_compressor(const Rank& rank, const nn::Module& model) {
  const Options& options = rank.options;
  if (rank.group.size() == 1) return nullptr;
  if (options.powersgd_rank) {
    return std::make_shared<dist::PowerSgd>(model, *options.powersgd_rank, options.seed);
  }
  return options.topk_share ? std::make_shared<dist::TopK>(model, *options.topk_share) : nullptr;
}

const StoredTensor* find_stored(const Checkpoint& checkpoint, const std::string& name) {
  const auto& stored = checkpoint.content.tensors;
  const auto found = std::ranges::find(stored, name, &StoredTensor::name);
  return found == stored.end() ? nullptr : &*found;
}

Shape with_rows(Shape shape, int64_t rows) {
  shape.insert(0, rows);
  return shape;
}

}  // namespace

Exchange::Exchange(const Rank& rank, const nn::Module& model)
    : rank_(rank), model_(model), compressor_(make_compressor(rank, model)) {
  const Options& options = rank.options;
  if (!options.local_steps) return;
  outer_.emplace(model, rank.group,
                 dist::DiLoCoOptions{*options.outer_lr, *options.outer_momentum});
}

void Exchange::attach(dist::Parallelism& parallel) {
  if (!compressor_ && !outer_) return;
  ddp_ = &dynamic_cast<dist::DataParallel&>(parallel);
  ddp_->set_traffic(dist::Traffic::kExact);
  is_exact_ = true;
}

bool Exchange::set_exact(bool is_exact) {
  if (ddp_ == nullptr || std::exchange(is_exact_, is_exact) == is_exact) return false;
  using enum dist::Traffic;
  ddp_->set_traffic(is_exact ? kExact : outer_ ? kNone : kCompressed);
  return true;
}

void Exchange::begin_step() {
  if (is_exact_) return;
  has_begun_ = true;
  if (outer_ && round_steps_ == 0) outer_->begin_round();
}

void Exchange::end_step() {
  if (!is_exact_ && outer_ && ++round_steps_ >= *rank_.options.local_steps) end_round();
}

void Exchange::end_round() {
  if (std::exchange(round_steps_, 0) == 0) return;
  outer_->end_round();
  ddp_->sync_buffers();
}

void Exchange::reset() {
  if (!std::exchange(has_begun_, false)) return;
  round_steps_ = 0;
  for (const auto& [name, tensor] : outer_state()) tensor.fill(0);
  if (!compressor_) return;
  const NamedTensors fresh = make_compressor(rank_, model_)->state();
  for (const auto& [name, tensor] : compressor_->state()) tensor.copy_from(fresh.at(name));
}

NamedTensors Exchange::outer_state() const {
  NamedTensors state;
  if (!outer_) return state;
  for (const auto& [name, tensor] : outer_->state()) state["exchange/" + name] = tensor;
  return state;
}

NamedTensors Exchange::state_of_rank(const NamedTensors& replica) const {
  return outer_ ? replica : compressor_->state();
}

LazyTensors Exchange::stored_state(const NamedTensors& replica) const {
  if (!has_begun_) return {};
  NamedTensors shared = outer_state();
  shared[kRoundSteps] =
      Tensor::full(rank_.runtime, {}, static_cast<double>(round_steps_), {DType::kInt64});
  LazyTensors tensors = lazily(shared);
  dist::ProcessGroup& group = rank_.group;
  for (const auto& [name, tensor] : state_of_rank(replica)) {
    tensors[kRanksPrefix + name] = {tensor.dtype(), with_rows(tensor.shape(), group.size()),
                                    [&group, own = tensor] { return group.all_gather(own); }};
  }
  return tensors;
}

// On another number of ranks, errors are added up, so that no gradient is lost or sent twice. The
// rest is dealt out in turn.
void Exchange::restore(const Checkpoint& checkpoint, const NamedTensors& replica) {
  if (ddp_ == nullptr || find_stored(checkpoint, kRoundSteps) == nullptr) return;
  NamedTensors shared = outer_state();
  shared[kRoundSteps] = Tensor::empty(rank_.runtime, {}, {DType::kInt64});
  checkpoint.restore(shared);
  round_steps_ = outer_ ? static_cast<int64_t>(shared.at(kRoundSteps).item()) : 0;
  has_begun_ = true;

  const dist::ProcessGroup& group = rank_.group;
  for (const auto& [name, tensor] : state_of_rank(replica)) {
    const StoredTensor* stored = find_stored(checkpoint, kRanksPrefix + name);
    // If it is missing or has another shape, Checkpoint::restore() says so.
    const bool has_rows = stored != nullptr && stored->shape.rank() > 0 && stored->shape[0] > 0 &&
                          stored->shape == with_rows(tensor.shape(), stored->shape[0]);
    const int64_t ranks = has_rows ? stored->shape[0] : group.size();
    const Tensor rows = Tensor::empty(rank_.runtime, with_rows(tensor.shape(), ranks),
                                      {.dtype = tensor.dtype(), .purpose = Purpose::kSnapshots});
    checkpoint.restore({{kRanksPrefix + name, rows}});
    tensor.copy_from(rows.select(0, group.rank() % ranks));
    if (!compressor_ || !name.ends_with(".error")) continue;
    if (group.rank() >= ranks) tensor.fill(0);
    for (int64_t lost = group.rank() + group.size(); lost < ranks; lost += group.size()) {
      tensor.add_in_place(rows.select(0, lost));
    }
  }
}

}  // namespace coppice::app
