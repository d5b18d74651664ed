#include "dist/replica.h"

#include <algorithm>

#include "base/error.h"
#include "dist/agreement.h"

namespace coppice::dist {
namespace {

std::string line_about(const std::string& name, const Tensor& tensor) {
  return concat_text(name, ' ', tensor.dtype(), ' ', tensor.shape(), '\n');
}

// The last bucket's sum cannot overlap backward, so even a small model should have several.
int64_t default_bucket_bytes(const nn::Module& model) {
  int64_t bytes = 0;
  for (const nn::Parameter& parameter : model.parameters()) bytes += parameter.value().bytes();
  return std::clamp(bytes / 4, int64_t{64} << 10, int64_t{25} << 20);
}

void check_options(const DataParallelOptions& options, int ranks) {
  if (options.bucket_bytes < 0) {
    refuse_input("DataParallel: a bucket cannot hold ", options.bucket_bytes, " bytes");
  }
  if (options.accumulate < 1 || options.accumulate > kMaxShards / ranks) {
    refuse_input("DataParallel: `accumulate` must be from 1 to ", kMaxShards / ranks, ", not ",
                 options.accumulate);
  }
  if (options.shards == 0) return;
  if (options.shards < ranks || options.shards > kMaxShards) {
    refuse_input("DataParallel: each rank needs a shard, so `shards` must be from ", ranks, " to ",
                 kMaxShards, ", not ", options.shards);
  }
  const auto refuse = [](const char* option) {
    refuse_input("DataParallel: ", option, " cannot keep the bits the same on any number of ",
                 "ranks. Leave out either it or `shards`.");
  };
  if (options.accumulate > 1) refuse("`accumulate`");
  if (options.hook) refuse("a communication hook");
  if (options.buffers == BufferSync::kNone) refuse("BufferSync::kNone");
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

void replicate(const nn::Module& model, ProcessGroup& group) {
  // Parameters are listed as declared, because that order decides the buckets.
  std::string outline;
  for (const nn::Parameter& parameter : model.parameters()) {
    if (parameter.is_sharded()) fail("DataParallel: the model is sharded. Use FSDP alone.");
    outline += line_about(parameter.name(), parameter.value());
  }
  for (const auto& [name, buffer] : model.buffers()) outline += line_about(name, buffer);
  require_same_on_all_ranks(group, "the model", outline);
  for (const auto& [name, tensor] : model.state_dict()) group.broadcast(tensor);
  broadcast_masks(model, group);
  model.apply_masks();
}

DataParallelOptions agreed_options(DataParallelOptions options, const nn::Module& model,
                                   ProcessGroup& group) {
  check_options(options, group.size());
  if (options.bucket_bytes == 0) options.bucket_bytes = default_bucket_bytes(model);
  require_same_on_all_ranks(group, "the bucket size", std::to_string(options.bucket_bytes));
  require_same_on_all_ranks(
      group, "DataParallel's options",
      concat_text("shards ", options.shards, "\naccumulate ", options.accumulate, "\nbuffers ",
                  static_cast<int>(options.buffers), options.hook ? "\na hook" : "\nno hook",
                  "\nlive_only ", options.live_only));
  return options;
}

}  // namespace coppice::dist
