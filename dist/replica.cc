#include "dist/replica.h"

#include <functional>

#include "dist/agreement.h"

namespace coppice::dist {
namespace {

std::string line_about(const std::string& name, const Tensor& tensor) {
  return concat_text(name, ' ', tensor.dtype(), ' ', tensor.shape(), '\n');
}

// Lays the tensors end to end as `dtype`, lets `change` work on the whole, and copies them back.
void change_together(const std::vector<Tensor>& tensors, DType dtype,
                     const std::function<void(const Tensor&)>& change) {
  if (tensors.empty()) return;
  int64_t count = 0;
  for (const Tensor& tensor : tensors) count += tensor.count();
  const Tensor whole = Tensor::empty(tensors.front().runtime(), {count},
                                     {.dtype = dtype, .purpose = Purpose::kCommunication});
  std::vector<Tensor> places;
  int64_t offset = 0;
  for (const Tensor& tensor : tensors) {
    places.push_back(whole.slice(0, offset, offset + tensor.count()).reshape(tensor.shape()));
    places.back().copy_from(tensor);
    offset += tensor.count();
  }
  change(whole);
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i].copy_from(places[i]);
}

}  // namespace

void replicate(const nn::Module& model, ProcessGroup& group) {
  // Parameters are listed as declared, because that order decides the buckets.
  std::string outline;
  for (const nn::Parameter& parameter : model.parameters()) {
    outline += line_about(parameter.name(), parameter.value());
  }
  for (const auto& [name, buffer] : model.buffers()) outline += line_about(name, buffer);
  require_same_on_all_ranks(group, "the model", outline);
  for (const auto& [name, tensor] : model.state_dict()) group.broadcast(tensor);
}

void average_buffers(const nn::Module& model, ProcessGroup& group, bool this_rank_counts) {
  if (group.size() == 1) return;
  std::vector<Tensor> statistics;
  std::vector<Tensor> counters;
  for (const auto& [name, buffer] : model.buffers()) {
    (is_floating(buffer.dtype()) ? statistics : counters).push_back(buffer);
  }
  // In fp64 the mean of equal fp32 values is exact, so averaging again changes no bit.
  statistics.push_back(Tensor::full(group.runtime(), {}, 1));  // Sums to the ranks that count.
  change_together(statistics, DType::kFloat64, [&](const Tensor& all) {
    if (!this_rank_counts) all.fill(0);
    group.all_reduce(all);
    const Tensor ranks = all.select(0, -1).clone();
    all.runtime().launch(kernel::Binary{
        .op = kernel::BinaryOp::kDivide, .a = all, .b = ranks.expand(all.shape()), .output = all});
  });
  change_together(counters, DType::kInt64, [&group](const Tensor& all) { group.broadcast(all); });
}

}  // namespace coppice::dist
