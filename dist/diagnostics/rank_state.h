#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/ledger.h"
#include "dist/system/fixed_text.h"
#include "dist/system/process_id.h"
#include "dist/transport/observer.h"

// What a rank keeps in logs/rank-N.state: the bytes of a RankState. The file is mapped, so it is up
// to date however the process ends. Any change of layout needs a new version.

namespace coppice::dist {

inline constexpr int64_t kRankStateVersion = 1;

// The last N of a series, in a form that can lie in a mapped file.
template <class Item, int64_t N>
struct LastFew {
  void add(std::string_view text) {
    items[count % N].set(text);
    ++count;
  }
  // Oldest first.
  template <class Visitor>
  void visit(Visitor visitor) const {
    for (int64_t i = std::max(count, N) - N; i < count; ++i) visitor(items[i % N].view());
  }

  int64_t count = 0;
  Item items[N];
};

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

// Milliseconds since 1970. Safe in a signal handler.
int64_t wall_time();

enum class Phase : int64_t {
  kStarting,
  kJoining,
  kLoading,
  kStep,  // The rest of a step, and all of a replayed one.
  kForward,
  kBackward,
  kUpdate,
  kEvaluating,
  kPruning,
  kSaving,
  kClosing,
};

// How far a rank has got. Levels and epochs count from 0, and `step` is the number done.
struct Place {
  int64_t level = -1;  // Until training begins.
  int64_t epoch = 0;
  int64_t step = 0;
  Phase phase = Phase::kStarting;
};

// "level 2, epoch 1, step 40, in the backward pass"
std::string to_string(const Place& place);

// Seconds in a step.
struct StepTime {
  double total() const { return data + compute + communication; }

  double data = 0;
  double compute = 0;
  double communication = 0;
};

// "52.0 ms (data 1.0, compute 48.5, communication 2.5)"
std::string to_string(const StepTime& time);

// How a rank says that it ended.
enum class Outcome : int64_t {
  kNone,  // It is running, or was killed.
  kFinished,
  kStopped,  // In good order, because a signal asked for it.
  kBadInput,
  kFailed,
  kOutOfMemory,
  kCrashed,
  kHung,      // By its watchdog.
  kGaveUp,    // On the group: it waited too long, or the transport failed.
  kLostPeer,  // Because another rank had failed.
};

enum class StackReason : int64_t { kNone, kStalled, kAwaited, kStopped, kCrashed };

// Stacks as the addresses of their calls. Names are looked up later, by whoever reports.
struct StackRecord {
  static constexpr int kMaxFiles = 24;
  static constexpr int kMaxThreads = 48;
  static constexpr int kMaxFrames = 64;

  struct File {
    FixedText<512> path;
    int64_t modified = 0;  // So that a rebuilt program gives no wrong names.
  };
  struct Frame {
    bool operator==(const Frame&) const = default;
    uint32_t file = 0;  // kMaxFiles if it is not known.
    uint32_t address = 0;
  };
  struct Thread {
    FixedText<16> name;
    int64_t is_main = 0;
    int64_t frame_count = 0;
    Frame frames[kMaxFrames];
  };

  StackReason reason = StackReason::kNone;
  int64_t request = 0;  // Which one these stacks answer.
  Place place;          // When they were taken.
  int64_t file_count = 0;
  int64_t thread_count = 0;
  File files[kMaxFiles];
  Thread threads[kMaxThreads];
};

struct RankState {
  FixedText<8> magic = {{'c', 'o', 'p', 'p', 'r', 'a', 'n', 'k'}};
  int64_t version = kRankStateVersion;

  int64_t rank = 0;
  int64_t size = 1;
  ProcessId process;
  ProcessId launcher;  // If it is ours, and so will report. Otherwise its pid is 0.

  // As wall_time() gives them.
  int64_t started_at = 0;
  int64_t alive_at = 0;
  int64_t progressed_at = 0;
  int64_t ended_at = 0;

  Place place;
  StepTime step_time;
  LastFew<FixedText<160>, 4> collectives;
  int64_t awaited = kNoRank;  // Whom it is waiting for now.
  int64_t blamed = kNoRank;   // Whom it lost, or gave up waiting for.
  LastFew<FixedText<512>, 4> warnings;
  MemoryRecord memory;

  Outcome outcome = Outcome::kNone;
  FixedText<4096> message;
  FixedText<1024> crash;  // Which may follow another outcome.
  StackRecord stacks;
  int64_t has_reported = 0;  // For the job. On a full disk, no report's file would show it.
};

std::string state_path(const std::string& folder, int64_t rank);

// Null if the file has gone. Throws InputError if it is damaged, or of a newer version.
std::unique_ptr<RankState> read_rank_state(const std::string& path);

}  // namespace coppice::dist
