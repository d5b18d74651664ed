#include "dist/diagnostics/rank_state.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <cstddef>
#include <cstdio>
#include <ctime>
#include <type_traits>

#include "base/descriptor.h"
#include "base/file.h"
#include "base/text.h"

namespace coppice::dist {
namespace {

static_assert(std::is_trivially_copyable_v<RankState>);

constexpr std::array kPhases = {"starting",
                                "joining the other ranks",
                                "waiting for a batch",
                                "in the training step",
                                "in the forward pass",
                                "in the backward pass",
                                "updating the weights",
                                "evaluating",
                                "pruning",
                                "saving",
                                "closing"};

bool is_within(int64_t value, int64_t least, int64_t most) {
  return value >= least && value <= most;
}

// Whatever is used as an index, or in arithmetic that could overflow.
bool is_sound(const RankState& state) {
  constexpr int64_t kHuge = int64_t{1} << 53;
  const StackRecord& stacks = state.stacks;
  bool sound = is_within(state.size, 1, 1 << 20) && is_within(state.rank, 0, state.size - 1) &&
               is_within(state.awaited, kNoRank, state.size - 1) &&
               is_within(state.blamed, kNoRank, state.size - 1) &&
               is_within(state.memory.history_count, 0, MemoryRecord::kHistory) &&
               is_within(stacks.file_count, 0, StackRecord::kMaxFiles) &&
               is_within(stacks.thread_count, 0, StackRecord::kMaxThreads);
  for (const StackRecord::Thread& thread : stacks.threads) {
    sound = sound && is_within(thread.frame_count, 0, StackRecord::kMaxFrames);
  }
  for (const Place& place : {state.place, stacks.place}) {
    sound = sound && is_within(place.epoch, 0, kHuge) &&
            is_within(static_cast<int64_t>(place.phase), 0, std::ssize(kPhases) - 1);
  }
  for (const int64_t number : {state.started_at, state.alive_at, state.progressed_at,
                               state.ended_at, state.collectives.count, state.warnings.count}) {
    sound = sound && is_within(number, 0, kHuge);
  }
  return sound;
}

}  // namespace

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

int64_t wall_time() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

std::string to_string(const Place& place) {
  const char* phase = kPhases[static_cast<size_t>(place.phase)];
  if (place.level < 0) return phase;
  return fmt::format("level {}, epoch {}, step {}, {}", place.level, place.epoch + 1, place.step,
                     phase);
}

std::string to_string(const StepTime& time) {
  const auto ms = [](double seconds) { return fmt::format("{:.1f}", 1000 * seconds); };
  return fmt::format("{} ms (data {}, compute {}, communication {})", ms(time.total()),
                     ms(time.data), ms(time.compute), ms(time.communication));
}

std::string state_path(const std::string& folder, int64_t rank) {
  return fmt::format("{}/rank-{}.state", folder, rank);
}

std::unique_ptr<RankState> read_rank_state(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0) return nullptr;
  const std::string bytes = read_file(path, 16 << 20);
  auto state = std::make_unique<RankState>();
  const bool is_ours = bytes.starts_with(state->magic.view());
  bytes.copy(reinterpret_cast<char*>(state.get()), sizeof(RankState));
  if (is_ours && state->version > kRankStateVersion) {
    refuse_fmt(
        "{}: has version {}, and this Coppice reads up to {}. Use the Coppice that made the run.",
        path, state->version, kRankStateVersion);
  }
  if (!is_ours || bytes.size() != sizeof(RankState) || !is_sound(*state)) {
    refuse_fmt("{}: is damaged, or is not a rank's state.", path);
  }
  return state;
}

}  // namespace coppice::dist
