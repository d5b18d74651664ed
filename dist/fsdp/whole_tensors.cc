#include "dist/fsdp/whole_tensors.h"

#include "base/file.h"
#include "base/text.h"
#include "dist/collectives/custom_collective.h"
#include "nn/slices.h"
#include "tensor/safetensors.h"

namespace coppice::dist {
namespace {

// Slices differ in length, so each rank that has one broadcasts it.
Tensor gather(const std::string& name, const Tensor& slice, const Shape& shape,
              const std::vector<Range>& held, ProcessGroup& group) {
  const Tensor whole = Tensor::empty(group.runtime(), shape,
                                     {slice.dtype(), Layout::kChannelsLast, Purpose::kSnapshots});
  const auto part = [&](int rank) {
    return whole.flat().slice(0, held[rank].begin, held[rank].end);
  };
  part(group.rank()).copy_from(slice);
  const auto broadcast_each = [&](const CollectiveContext& context) {
    for (int rank = 0; rank < group.size(); ++rank) {
      if (held[rank].size() > 0) context.collectives.broadcast(part(rank), rank);
    }
  };
  start_collective(group, fmt::format("the gather of {} {}", name, shape), {whole}, broadcast_each)
      .wait();
  return whole;
}

}  // namespace

LazyTensors whole_tensors(const NamedTensors& state, const nn::Module& model, ProcessGroup& group) {
  LazyTensors tensors = lazily(state);
  const std::map<std::string, nn::Parameter> slices = nn::slices_in(state, model);
  if (slices.empty()) return tensors;

  std::vector<int64_t> lengths;
  lengths.reserve(slices.size());
  for (const auto& [name, parameter] : slices) lengths.push_back(parameter.held().size());
  lengths = group.all_gather(Tensor::from(group.runtime(), {std::ssize(slices)}, lengths))
                .to_vector<int64_t>();
  size_t index = 0;
  for (const auto& [name, parameter] : slices) {
    std::vector<Range> held;
    for (int rank = 0; rank < group.size(); ++rank) {
      const int64_t begin = held.empty() ? 0 : held.back().end;
      held.push_back({begin, begin + lengths[rank * slices.size() + index]});
    }
    ++index;
    LazyTensor& tensor = tensors.at(name);
    tensor.shape = parameter.shape();
    tensor.get = [name, slice = state.at(name), shape = tensor.shape, held,
                  link = ProcessGroup::Link(group)] {
      return gather(name, slice, shape, held, *link);
    };
  }
  return tensors;
}

void save_whole(const std::string& path, const NamedTensors& state, const nn::Module& model,
                ProcessGroup& group) {
  const LazyTensors tensors = whole_tensors(state, model, group);
  if (group.rank() != 0) return write_safetensors(nullptr, tensors);
  replace_file_with(path, [&](ByteSink& file) { write_safetensors(&file, tensors); });
}

}  // namespace coppice::dist
