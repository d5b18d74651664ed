// Lesson 6: who must outlive whom. See docs/lessons/teardown.md.

#include <future>
#include <optional>

#include "apps/lessons/lesson.h"
#include "coppice/data.h"

using namespace coppice;

namespace {

constexpr int kWidth = 256;
constexpr int kBatchSize = 256;

struct Noise : data::Dataset {
  int64_t size() const override { return 100 * kBatchSize; }
  std::vector<data::Field> fields() const override { return {{.name = "x", .shape = {kWidth}}}; }
  void get(int64_t, Random& random, data::Sample& sample) const override {
    for (float& value : sample.values<float>("x")) value = random.normal();
  }
};

// Each member uses those above it. They are optional only so that we can end them one by one.
struct Job {
  explicit Job(const dist::Membership& member) {
    runtime.emplace(cpu_device({.threads = 1}));
    model.emplace(*runtime, 2, kWidth);
    group.emplace(*runtime, member);
    ddp.emplace(*model, *group);
    step.emplace(*runtime, [&] {
      const Tensor x = Tensor::zeros(*runtime, {kBatchSize, kWidth});
      ddp->backward(mse_loss((*model)(x), x));
    });
    loader.emplace(*runtime, std::make_shared<Noise>(),
                   data::Batching{kBatchSize, member.size, member.rank},
                   data::LoaderOptions{.workers = 2});
    loader->start();
    loader->next();  // The workers are now ahead, in the middle of an epoch.
    step->replay();
  }

  std::optional<Runtime> runtime;
  std::optional<lesson::Network> model;
  std::optional<dist::ProcessGroup> group;
  std::optional<dist::DataParallel> ddp;
  std::optional<CapturedStep> step;
  std::optional<data::Loader> loader;
};

void in_order(Job& job, bool speaks) {
  const Ledger ledger = job.runtime->ledger();
  const auto show = [&](const char* stage) {
    const Balance live = ledger.balance();
    int64_t tensor_bytes = 0;
    for (const int64_t bytes : live.bytes) tensor_bytes += bytes;
    if (!speaks) return;
    std::cout << stage << ',' << live[Resource::kThreads] << ',' << live[Resource::kDescriptors]
              << ',' << tensor_bytes << ',' << live[Resource::kReservedBytes] << '\n';
  };
  const auto end = [&](auto& part, const char* name) {
    part.reset();
    show(name);
  };
  show("training");
  end(job.loader, "loader");
  end(job.step, "captured step");
  end(job.ddp, "DDP");
  job.group->close();  // Unlike a destructor, it may wait, and report a failure.
  end(job.group, "process group");
  end(job.model, "tensors");
  job.runtime->close();
  end(job.runtime, "runtime");
}

// Elsewhere, each of these is a use after free.
void out_of_order(Job& job, bool speaks) {
  const auto attempt = [&](const std::function<void()>& mistake) {
    try {
      mistake();
    } catch (const Error& error) {
      if (speaks) std::cerr << error.what() << '\n';
    }
  };
  job.group->close();
  attempt([&] { job.step->replay(); });
  attempt([&] { job.runtime->close(); });
  attempt([&] { job.model->parameters()[0].value().fill(0); });
}

void on_two_ranks(void (*ending)(Job&, bool)) {
  std::vector<std::future<void>> ranks;
  for (const dist::Membership& member : dist::Membership::new_job(2)) {
    ranks.push_back(std::async(std::launch::async, [=] {
      Job job(member);
      ending(job, member.rank == 0);
    }));
  }
  for (std::future<void>& rank : ranks) rank.get();
}

}  // namespace

int main() {
  std::cout << "ended,threads,descriptors,tensor bytes,reserved bytes\n";
  return lesson::run([] {
    on_two_ranks(in_order);
    on_two_ranks(out_of_order);
  });
}
