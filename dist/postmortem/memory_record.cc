#include "dist/postmortem/memory_record.h"

#include <fcntl.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>

#include "base/descriptor.h"
#include "base/text.h"

namespace coppice::dist {

int64_t private_memory() {
  char text[128] = {};
  const Descriptor file(open("/proc/self/statm", O_RDONLY | O_CLOEXEC));
  int64_t resident = 0;
  int64_t shared = 0;
  if (read(file.get(), text, sizeof text - 1) > 0) {
    std::sscanf(text, "%*s %" SCNd64 " %" SCNd64, &resident, &shared);
  }
  return (resident - shared) * sysconf(_SC_PAGESIZE);
}

MemorySample MemorySample::take(int64_t age, const Balance& balance) {
  MemorySample sample{.age = age, .resident = private_memory()};
  static_assert(sizeof balance.bytes <= sizeof sample.tensors);
  std::ranges::copy(balance.bytes, sample.tensors);
  return sample;
}

std::string MemorySample::text() const {
  Balance balance;
  std::copy_n(tensors, kPurposeCount, balance.bytes.begin());
  for (int64_t& bytes : balance.bytes) {
    if (bytes < resident / 1000) bytes = 0;  // Not worth the room in a line.
  }
  if (balance.is_zero()) return readable_bytes(resident);
  return fmt::format("{} (tensors: {})", readable_bytes(resident), balance);
}

void MemoryRecord::add(const MemorySample& sample) {
  latest = sample;
  peak = std::max(peak, sample.resident);
  if (history_count > 0 && sample.age < history[history_count - 1].age + interval) return;
  if (history_count == kHistory) {
    for (int64_t i = 1; i < kHistory / 2; ++i) history[i] = history[2 * i];
    history_count = kHistory / 2;
    interval *= 2;
  }
  history[history_count++] = sample;
}

std::vector<MemorySample> MemoryRecord::outline(int64_t count) const {
  std::vector<MemorySample> samples;
  for (int64_t i = 0; i < history_count; i += (history_count + count - 1) / count) {
    if (history[i].age < latest.age) samples.push_back(history[i]);
  }
  if (history_count > 0) samples.push_back(latest);
  return samples;
}

}  // namespace coppice::dist
