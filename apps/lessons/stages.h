#pragma once

#include <algorithm>
#include <deque>
#include <string>

#include "apps/lessons/lesson.h"

// A pipeline in which each rank is a stage, with one layer.
namespace coppice::lesson {

struct Pass {
  char kind;  // F or B.
  int microbatch;
  int begin;  // On a clock where a forward takes 1, a backward 2, and a transfer nothing.
  int end;
};

// When each pass would run, given each stage's order. An Error if the stages would deadlock.
inline std::vector<std::vector<Pass>> timeline_of(const std::vector<std::string>& orders) {
  const int stages = static_cast<int>(orders.size());
  std::vector<std::vector<Pass>> passes(stages);
  const auto end_of = [&](int stage, char kind, int microbatch) {
    if (stage < 0 || stage == stages) return 0;
    const auto found = std::ranges::find_if(passes[stage], [&](const Pass& pass) {
      return pass.kind == kind && pass.microbatch == microbatch;
    });
    return found == passes[stage].end() ? -1 : found->end;
  };
  const auto advances = [&](int stage) {
    std::vector<Pass>& own = passes[stage];
    if (own.size() == orders[stage].size()) return false;
    const char kind = orders[stage][own.size()];
    const auto microbatch = static_cast<int>(std::ranges::count(own, kind, &Pass::kind));
    const int ready = end_of(kind == 'F' ? stage - 1 : stage + 1, kind, microbatch);
    if (ready < 0) return false;
    const int begin = std::max(ready, own.empty() ? 0 : own.back().end);
    own.push_back({kind, microbatch, begin, begin + (kind == 'F' ? 1 : 2)});
    return true;
  };
  for (int stage = 0, stuck = 0; stuck < stages; stage = (stage + 1) % stages) {
    stuck = advances(stage) ? 0 : stuck + 1;
  }
  for (int stage = 0; stage < stages; ++stage) {
    if (passes[stage].size() == orders[stage].size()) continue;
    fail("deadlock: stage ", stage, " waits for ever at pass ", passes[stage].size(), " of ",
         orders[stage]);
  }
  return passes;
}

inline constexpr int kStageWidth = 16;

inline Variable stage_weight(Runtime& runtime, int stage) {
  return Variable::leaf(noise(runtime, {kStageWidth, kStageWidth}, -1 - stage, 0.25F));
}

// Runs this stage's passes over `batch` [microbatches, rows, width]. Returns its weight's gradient.
inline Tensor run_stage(dist::ProcessGroup& group, const std::string& order, const Tensor& batch) {
  const int stage = group.rank();
  const bool is_last = stage == group.size() - 1;
  const Variable weight = stage_weight(group.runtime(), stage);
  const auto from = [&](int neighbour) {
    Tensor tensor = batch.select(0, 0).empty_like(batch.dtype());
    group.receive(tensor, neighbour);
    return tensor;
  };
  std::deque<std::pair<Variable, Variable>> waiting;  // Inputs and outputs, with their tapes.
  std::vector<dist::Work> sends;  // Neighbours send to each other at once, so sends must not wait.
  int next = 0;
  for (const char kind : order) {
    if (kind == 'F') {
      const Variable x = Variable::leaf(stage == 0 ? batch.select(0, next) : from(stage - 1));
      Variable y = tanh(linear(x, weight));
      if (is_last) y = mse_loss(y, batch.select(0, next)) / batch.size(0);
      if (!is_last) sends.push_back(group.start_send(y.value(), stage + 1));
      waiting.emplace_back(x, y);
      ++next;
    } else {
      const auto& [x, y] = waiting.front();
      y.backward(is_last ? Tensor() : from(stage + 1));
      if (stage > 0) sends.push_back(group.start_send(x.grad(), stage - 1));
      waiting.pop_front();
    }
  }
  for (dist::Work& send : sends) send.wait();
  return weight.grad();
}

// How far this stage's gradient is from that of one process with all the layers and samples.
inline double error_of_stage(dist::ProcessGroup& group, const std::string& order) {
  const Tensor batch = noise(group.runtime(), {std::ssize(order) / 2, 4, kStageWidth}, 0);
  std::vector<Variable> weights;
  Variable y = batch;
  for (int stage = 0; stage < group.size(); ++stage) {
    y = tanh(linear(y, weights.emplace_back(stage_weight(group.runtime(), stage))));
  }
  mse_loss(y, batch).backward();
  return distance(run_stage(group, order, batch), weights[group.rank()].grad());
}

}  // namespace coppice::lesson
