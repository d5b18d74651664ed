#pragma once

#include <map>
#include <utility>

#include "apps/lessons/lesson.h"

// The answer to exercises/trace.cc.
namespace coppice::lesson {

inline int64_t exposed_time(const std::vector<Range>& communicating,
                            const std::vector<Range>& computing) {
  // At each moment where a span begins or ends: the change in how many of each kind are open.
  std::map<int64_t, std::pair<int, int>> changes;
  for (const auto& [begin, end] : communicating) {
    ++changes[begin].first;
    --changes[end].first;
  }
  for (const auto& [begin, end] : computing) {
    ++changes[begin].second;
    --changes[end].second;
  }
  int64_t exposed = 0;
  int64_t since = 0;
  std::pair open{0, 0};
  for (const auto& [moment, change] : changes) {
    if (open.first > 0 && open.second == 0) exposed += moment - since;
    open = {open.first + change.first, open.second + change.second};
    since = moment;
  }
  return exposed;
}

}  // namespace coppice::lesson
