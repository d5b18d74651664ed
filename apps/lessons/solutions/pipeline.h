#pragma once

#include <algorithm>
#include <string>

#include "apps/lessons/lesson.h"

// The answer to exercises/pipeline.cc.
namespace coppice::lesson {

inline std::string schedule(int stage, int stages, int microbatches) {
  // The first gradient comes back after a microbatch has been through all the later stages.
  const int warm_up = std::min(stages - 1 - stage, microbatches);
  std::string passes(warm_up, 'F');
  for (int i = warm_up; i < microbatches; ++i) passes += "FB";
  return passes + std::string(warm_up, 'B');
}

}  // namespace coppice::lesson
