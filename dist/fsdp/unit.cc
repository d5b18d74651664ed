#include "dist/fsdp/unit.h"

#include <utility>

#include "base/text.h"
#include "dist/collectives/custom_collective.h"
#include "tensor/backend/backend.h"

namespace coppice::dist {
namespace {

std::vector<int64_t> counts_of(const std::vector<nn::Parameter>& parameters) {
  std::vector<int64_t> counts;
  counts.reserve(parameters.size());
  for (const nn::Parameter& parameter : parameters) counts.push_back(parameter.shape().count());
  return counts;
}

// Row r of `outgoing` goes to rank r, and row r of `incoming` comes from it.
void exchange_rows(const CollectiveContext& context, const Tensor& outgoing, const Tensor& incoming,
                   int rank) {
  const auto size = static_cast<int>(outgoing.size(0));
  for (int step = 1; step < size; ++step) {
    const int to = (rank + step) % size;
    const int from = (rank + size - step) % size;
    context.transport.send_receive(context.stream, outgoing.select(0, to), to,
                                   incoming.select(0, from), from);
  }
}

}  // namespace

Unit::Unit(std::string name, std::vector<nn::Parameter> parameters, ProcessGroup& group)
    : name_(std::move(name)),
      parameters_(std::move(parameters)),
      group_(group),
      layout_(counts_of(parameters_), group.size()),
      is_in_gradient_(parameters_.size()),
      was_used_(parameters_.size()) {}

void Unit::allocate_gradients() {
  for (const nn::Parameter& parameter : parameters_) {
    const Tensor& slice = parameter.value();
    slice_grads_.push_back(slice.empty_like(slice.dtype(), Purpose::kGradients));
    parameter.bind_grad(slice_grads_.back());
  }
}

// Padding is never written, and what is summed there is never read.
Tensor Unit::flat_buffer(DType precision) const {
  const DType dtype = precision == DType::kFloat32 ? parameters_[0].value().dtype() : precision;
  return Tensor::empty(group_->runtime(), {layout_.size()},
                       {.dtype = dtype, .purpose = Purpose::kCommunication});
}

Tensor Unit::place_in(const Tensor& flat, size_t parameter) const {
  const Range place = layout_.place(parameter);
  return flat.slice(0, place.begin, place.end)
      .unflatten(parameters_[parameter].shape(), Layout::kChannelsLast);
}

Tensor Unit::own_row(const Tensor& flat) const {
  const Range row = layout_.row(group_->rank());
  return flat.slice(0, row.begin, row.end);
}

Tensor Unit::slice_in(const Tensor& row, size_t parameter) const {
  const int64_t start = layout_.place(parameter).begin - layout_.row(group_->rank()).begin;
  return row.slice(0, start + held(parameter).begin, start + held(parameter).end);
}

void Unit::start_gather(DType precision, const std::string& purpose) {
  gathered_ = flat_buffer(precision);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (held(i).size() == 0) continue;
    slice_in(own_row(gathered_), i).copy_from(parameters_[i].masked_value());
  }
  gather_ = start_collective(
      *group_, fmt::format("FSDP's gather of {} {}", name_, purpose), {gathered_},
      [&](const CollectiveContext& context) { context.collectives.all_gather(gathered_); });
}

Tensor Unit::whole_value(size_t parameter) const { return place_in(gathered_, parameter); }

void Unit::add_gradient(size_t parameter, const Tensor& grad, DType precision) {
  if (!gradient_.is_defined()) gradient_ = flat_buffer(precision);
  const Tensor place = place_in(gradient_, parameter);
  is_in_gradient_[parameter] ? place.add_in_place(grad) : place.copy_from(grad);
  is_in_gradient_[parameter] = true;
  was_used_[parameter] = true;
}

void Unit::start_reduce(DType precision) {
  const Tensor flat =
      gradient_.is_defined() ? std::exchange(gradient_, {}) : flat_buffer(precision);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (!is_in_gradient_[i]) place_in(flat, i).fill(0);
    is_in_gradient_[i] = false;
  }
  const std::string label = "FSDP's reduction of " + name_;
  if (precision != DType::kBFloat16) {
    terms_ = own_row(flat).unsqueeze(0);
    reduce_ = start_collective(*group_, label, {flat}, [&](const CollectiveContext& context) {
      context.collectives.reduce_scatter(flat);
    });
    return;
  }
  // A ring would round to bf16 at every hop. This sends as many bytes, and the sum is in fp32.
  const Tensor rows = flat.reshape({group_->size(), layout_.row(0).size()});
  terms_ = rows.empty_like(precision, Purpose::kCommunication);
  terms_.select(0, group_->rank()).copy_from(own_row(flat));
  reduce_ = start_collective(*group_, label, {rows, terms_}, [&](const CollectiveContext& context) {
    exchange_rows(context, rows, terms_, group_->rank());
  });
}

void Unit::finish_reduce() {
  if (!terms_.is_defined()) return;
  reduce_.wait();
  Tensor sums = std::exchange(terms_, {});
  if (sums.size(0) > 1) {
    const Tensor terms = std::exchange(sums, sums.slice(0, 0, 1).empty_like(DType::kFloat32));
    terms.runtime().launch(kernel::Sum{.input = terms.unsqueeze(0), .output = sums});
  }
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (held(i).size() == 0) continue;
    const Tensor sum = slice_in(sums.select(0, 0), i);
    const bool adds = was_reduced_ || parameters_[i].has_grad();
    adds ? slice_grads_[i].add_in_place(sum) : slice_grads_[i].copy_from(sum);
  }
  was_reduced_ = true;
}

void Unit::forget_pass() {
  gradient_ = {};
  terms_ = {};
  was_reduced_ = false;
  is_in_gradient_.assign(parameters_.size(), false);
  was_used_.assign(parameters_.size(), false);
}

}  // namespace coppice::dist
