// Lesson 11: ranks take different layers, and keep each other busy. See docs/lessons/pipeline.md.

#include "apps/lessons/solutions/pipeline.h"

#include "apps/lessons/stages.h"

using namespace coppice;

namespace {

constexpr int kStages = 4;
constexpr int kMicrobatches = 6;

void show(const std::string& title, const std::function<std::string(int)>& order_of) {
  std::vector<std::string> orders(kStages);
  for (int stage = 0; stage < kStages; ++stage) orders[stage] = order_of(stage);
  const auto timeline = lesson::timeline_of(orders);
  lesson::on_ranks(kStages, {}, [&](dist::ProcessGroup& group) {
    const double error = lesson::error_of_stage(group, orders[group.rank()]);
    if (!(error < 1e-6)) fail("stage ", group.rank(), " differs from one process by ", error);
  });
  for (int stage = 0; stage < kStages; ++stage) {
    for (const auto& [kind, microbatch, begin, end] : timeline[stage]) {
      std::cout << title << ',' << stage << ',' << kind << ',' << microbatch << ',' << begin << ','
                << end << '\n';
    }
  }
}

}  // namespace

int main() {
  std::cout << "schedule,stage,pass,microbatch,begin,end\n";
  return lesson::run([] {
    show("GPipe",
         [](int) { return std::string(kMicrobatches, 'F') + std::string(kMicrobatches, 'B'); });
    show("1F1B", [](int stage) { return lesson::schedule(stage, kStages, kMicrobatches); });
  });
}
