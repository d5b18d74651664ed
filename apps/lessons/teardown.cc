// Lesson 6: who must outlive whom. See docs/lessons/teardown.md.

#include <future>

#include "apps/lessons/solutions/teardown.h"

using namespace coppice;

namespace {

using lesson::Job;

void in_order(Job& job, bool speaks) {
  job.after_end = [speaks, ledger = job.runtime->ledger()](const std::string& part, bool) {
    const Balance live = ledger.balance();
    if (!speaks) return;
    std::cout << part << ',' << live[Resource::kThreads] << ',' << live[Resource::kDescriptors]
              << ',' << lesson::tensor_bytes(ledger) << ',' << live[Resource::kReservedBytes]
              << '\n';
  };
  job.after_end("training", false);
  lesson::end_job(job);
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
