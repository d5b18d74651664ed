#include "dist/ddp/sync_batch_norm.h"

#include "autograd/ops/sync_batch_norm.h"
#include "base/text.h"
#include "dist/collectives/custom_collective.h"
#include "nn/layers.h"

namespace coppice::dist {
namespace {

class GroupPeers final : public NormPeers {
 public:
  explicit GroupPeers(ProcessGroup& group) : group_(group) {}

  Tensor gather(const std::string& what, const Tensor& tensor) override {
    Tensor rows = Tensor::empty(group_->runtime(), {group_->size(), tensor.count()},
                                {.dtype = tensor.dtype(), .purpose = Purpose::kCommunication});
    rows.select(0, group_->rank()).copy_from(tensor);
    run(what, rows, &Collectives::all_gather);
    return rows;
  }

  void sum(const std::string& what, const Tensor& tensor) override {
    run(what, tensor, &Collectives::all_reduce);
  }

 private:
  void run(const std::string& what, const Tensor& tensor,
           void (Collectives::*collective)(const View&)) {
    const auto enqueue = [&](const CollectiveContext& context) {
      (context.collectives.*collective)(tensor);
    };
    start_collective(*group_, fmt::format("{}, {} {}", what, tensor.dtype(), tensor.shape()),
                     {tensor}, enqueue)
        .wait();
  }

  ProcessGroup::Link group_;
};

}  // namespace

void convert_to_sync_batch_norm(nn::Module& model, ProcessGroup& group) {
  // One rank already sees the whole batch.
  const auto peers = group.size() > 1 ? std::make_shared<GroupPeers>(group) : nullptr;
  for (nn::BatchNorm* norm : batch_norms_of(model)) norm->share_statistics_with(peers);
}

std::vector<nn::BatchNorm*> batch_norms_of(nn::Module& model) {
  if (auto* norm = dynamic_cast<nn::BatchNorm*>(&model)) return {norm};
  const auto is_norm = [](const nn::Module& module) {
    return dynamic_cast<const nn::BatchNorm*>(&module) != nullptr;
  };
  std::vector<nn::BatchNorm*> norms;
  for (nn::Module* module : model.find_modules(is_norm)) {
    norms.push_back(static_cast<nn::BatchNorm*>(module));
  }
  return norms;
}

}  // namespace coppice::dist
