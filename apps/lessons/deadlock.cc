// Lesson 4: three ways in which ranks come to wait for ever, and cures. See
// docs/lessons/deadlock.md.

#include <array>
#include <latch>

#include "apps/lessons/solutions/deadlock.h"

using namespace coppice;

namespace {

// A rank's part in a scene. It names each call before it makes it.
using Say = std::function<void(const std::string&)>;
using Scene = std::function<void(dist::ProcessGroup&, const Say&)>;

void play(const std::string& title, int ranks, const Scene& scene) {
  std::vector<std::string> lines(ranks);
  std::latch all_over(ranks);
  lesson::on_ranks(ranks, {.timeout = std::chrono::seconds(2)}, [&](dist::ProcessGroup& group) {
    const Say say = [&](const std::string& text) {
      lines[group.rank()] += title + ',' + std::to_string(group.rank()) + ",\"" + text + "\"\n";
    };
    try {
      scene(group, say);
      say("done");
    } catch (const Error& error) {
      say(std::string("error: ") + error.what());
    }
    all_over.arrive_and_wait();  // As a real rank would, one that is done stays alive.
  });
  for (const std::string& line : lines) std::cout << line;
}

// Two ranks apply the same two weights in opposite orders, so their gradients come in opposite
// orders too.
void sum_gradients(dist::ProcessGroup& group, const Say& say, bool as_they_come) {
  const std::array weights = {Variable::leaf(Tensor::full(group.runtime(), {3}, 1)),
                              Variable::leaf(Tensor::full(group.runtime(), {5}, 1))};
  const auto reduce = [&](const Tensor& gradient) {
    say("all_reduce " + to_string(gradient.shape()));
    Tensor total = gradient.clone();
    group.all_reduce(total);
    return total;
  };
  std::vector<Hook> hooks;
  for (const Variable& weight : weights) {
    if (as_they_come) hooks.push_back(weight.on_gradient(reduce));
  }
  sum(sum(weights[group.rank()]) * weights[1 - group.rank()]).backward();
  for (const Variable& weight : weights) {
    if (!as_they_come) reduce(weight.grad());
  }
}

// Rank 0 has one batch more than rank 1.
void uneven_steps(dist::ProcessGroup& group, const Say& say, bool asks_first) {
  int batches = group.rank() == 0 ? 3 : 2;
  const auto next = [&] { return batches-- > 0; };
  const auto step = [&](bool has_batch) {
    say(has_batch ? "all_reduce of a batch" : "all_reduce of zeros");
    group.all_reduce(Tensor::zeros(group.runtime(), {3}));
  };
  if (asks_first) return lesson::train_unevenly(group, next, step);
  while (next()) step(true);
}

// Each rank passes a tensor to the next.
void pass_round(dist::ProcessGroup& group, const Say& say, bool together) {
  const int next = (group.rank() + 1) % group.size();
  const int previous = (group.rank() + group.size() - 1) % group.size();
  const Tensor tensor = Tensor::zeros(group.runtime(), {3});
  say((together ? "send_receive to " : "send to ") + std::to_string(next));
  if (together) return group.send_receive(tensor, next, tensor, previous);
  group.send(tensor, next);
  say("receive from " + std::to_string(previous));
  group.receive(tensor, previous);
}

}  // namespace

int main() {
  std::cout << "scene,rank,event\n";
  return lesson::run([] {
    play("order of arrival", 2, [](auto& group, auto& say) { sum_gradients(group, say, true); });
    play("fixed order", 2, [](auto& group, auto& say) { sum_gradients(group, say, false); });
    play("uneven steps", 2, [](auto& group, auto& say) { uneven_steps(group, say, false); });
    play("agreed steps", 2, [](auto& group, auto& say) { uneven_steps(group, say, true); });
    play("all send first", 3, [](auto& group, auto& say) { pass_round(group, say, false); });
    play("paired calls", 3, [](auto& group, auto& say) { pass_round(group, say, true); });
  });
}
