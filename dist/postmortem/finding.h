#pragma once

#include <string>

#include "dist/postmortem/diagnosis.h"

namespace coppice::dist {

// A diagnosis in words.
struct Finding {
  std::string headline;
  std::string advice;  // "" if the headline gives it.
  bool concerns_memory = false;
};

// `exit` is null if no launcher saw the rank end.
Finding finding_for(const AttemptRecord& attempt, const Diagnosis& diagnosis, const RankExit* exit);

}  // namespace coppice::dist
