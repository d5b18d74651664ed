#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/ledger.h"
#include "dist/postmortem/fixed_text.h"

namespace coppice::dist {

// The resident host memory of this process that no file backs, and so cannot be given back.
int64_t private_memory();

struct MemorySample {
  static MemorySample take(int64_t age, const Balance& balance);
  // "1.2 GiB (tensors: activations 0.9 GiB, parameters 97.5 MiB)"
  std::string text() const;

  int64_t age = 0;  // Milliseconds since the rank started.
  int64_t resident = 0;
  int64_t tensors[16] = {};  // By Purpose. On a GPU, most are not resident on the host.
};

// A rank's memory from its start until now, and what bounds it.
struct MemoryRecord {
  static constexpr int64_t kHistory = 16;

  // The history has bounded room, so it keeps every other sample and slows down when it is full.
  void add(const MemorySample& sample);
  // At most `count`, spread over the rank's life, and then the latest.
  std::vector<MemorySample> outline(int64_t count) const;

  int64_t own_limit = 0;     // --memory-limit, or 0.
  int64_t shared_limit = 0;  // For all the job's processes here: the cgroup's, or the machine's.
  int64_t is_cgroup_limit = 0;
  FixedText<512> cgroup;     // Its folder, if there is one.
  int64_t cgroup_kills = 0;  // How many it had seen shortly before `latest`.

  MemorySample latest;
  int64_t peak = 0;
  int64_t interval = 100;  // Milliseconds between the samples of the history.
  int64_t history_count = 0;
  MemorySample history[kHistory];
};

}  // namespace coppice::dist
