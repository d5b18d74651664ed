// A communication hook of your own. This one sends a quarter of each bucket at each step, in
// rotation, and keeps the rest until its turn comes, so that no gradient is lost, only late.
// The program fits the same line with and without it, on two ranks.

#include <iostream>
#include <map>

#include "coppice/dist.h"

using namespace coppice;

namespace {

class RotatingQuarters {
 public:
  dist::FinishSum operator()(dist::ProcessGroup& group, const Tensor& gradients, int bucket) {
    auto& [unsent, turn] = buckets_[bucket];
    if (!unsent.is_defined()) unsent = Tensor::zeros(group.runtime(), gradients.shape());
    unsent.add_in_place(gradients);

    const auto [begin, end] = Range{0, gradients.count()}.part(turn++ % 4, 4);
    const Tensor sent = gradients.slice(0, begin, end);
    gradients.fill(0);
    sent.copy_from(unsent.slice(0, begin, end));
    unsent.slice(0, begin, end).fill(0);
    return dist::all_reduce_hook(group, sent, bucket);
  }

 private:
  struct Bucket {
    Tensor unsent;
    int64_t turn = 0;  // It is counted on the host, so a captured step would not rotate.
  };
  std::map<int, Bucket> buckets_;
};

void fit(dist::ProcessGroup& group, const char* name, const dist::CommunicationHook& hook) {
  constexpr int64_t kRows = 32;
  constexpr int64_t kFeatures = 64;
  Runtime& runtime = group.runtime();
  nn::Linear model(kFeatures, 4);
  model.initialize(runtime, 0);
  nn::Sgd optimizer(model.parameters(), {.learning_rate = 0.1});
  dist::DataParallel ddp(model, group, {.hook = hook});

  Random random(RandomKey(1), group.rank());
  std::vector<float> values(kRows * kFeatures);
  double last_loss = 0;
  for (int step = 0; step < 200; ++step) {
    for (float& value : values) value = random.normal();
    const Tensor x = Tensor::from(runtime, {kRows, kFeatures}, values);
    const Variable loss = mse_loss(model(x), x.slice(1, 0, 4));
    optimizer.zero_grad();
    ddp.backward(loss);
    optimizer.step();
    last_loss = loss.item();
  }
  if (group.rank() == 0) std::cout << name << ": loss " << last_loss << '\n';
}

}  // namespace

int main() try {
  const std::optional<dist::Membership> member = dist::Membership::from_environment();
  if (!member) return dist::supervise({"/proc/self/exe"}, 2);
  Runtime runtime(cpu_device({.threads = 1}));
  dist::ProcessGroup group(runtime, *member);
  fit(group, "all-reduce", nullptr);
  fit(group, "bf16", dist::bf16_compression_hook);
  fit(group, "quarters", RotatingQuarters());
  group.close();
  runtime.close();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return dist::exit_status_for(error);
}
