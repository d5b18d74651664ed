#pragma once

#include "apps/lessons/job.h"

// The answer to exercises/teardown.cc.
namespace coppice::lesson {

inline void end_job(Job& job) {
  job.loader.end();
  job.step.end();
  job.ddp.end();
  job.group->close();  // Unlike a destructor, it may wait, and report a failure.
  job.group.end();
  job.model.end();
  job.runtime->close();
  job.runtime.end();
}

}  // namespace coppice::lesson
