#pragma once

#include <memory>

#include "apps/lessons/lesson.h"

// The answer to exercises/buckets.cc.
namespace coppice::lesson {

inline std::vector<Hook> start_when_full(const Buckets& buckets,
                                         const std::function<void(int)>& start) {
  struct Pass {
    std::vector<size_t> arrived;
    size_t started = 0;
  };
  const Pass fresh{std::vector<size_t>(buckets.size())};
  const auto pass = std::make_shared<Pass>(fresh);
  std::vector<Hook> hooks;
  for (size_t i = 0; i < buckets.size(); ++i) {
    const auto count_arrival = [=] {
      ++pass->arrived[i];
      // One arrival may release several buckets, which were full but had to wait their turn.
      for (size_t& next = pass->started; next < buckets.size(); ++next) {
        if (pass->arrived[next] < buckets[next].size()) return;
        start(static_cast<int>(next));
      }
      *pass = fresh;
    };
    for (const nn::Parameter& member : buckets[i])
      hooks.push_back(member.on_grad_ready(count_arrival));
  }
  return hooks;
}

}  // namespace coppice::lesson
