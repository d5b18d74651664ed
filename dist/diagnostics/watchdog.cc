#include "dist/diagnostics/watchdog.h"

#include "base/error.h"
#include "base/text.h"
#include "dist/diagnostics/report.h"
#include "dist/diagnostics/stack_capture.h"
#include "dist/system/limits.h"

namespace coppice::dist {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 100ms;
constexpr auto kTickUnderLimit = 20ms;
// After a longer sleep than this, the process was suspended.
constexpr std::chrono::milliseconds kLongestTick = 500ms;
// The group's own timeout should come first, since it knows what was awaited.
constexpr auto kGrace = 5s;
constexpr auto kTimeToUnwind = 5s;
constexpr std::chrono::milliseconds kFirstWarning = 1min;

FlightRecorder& with_limits(FlightRecorder& recorder, int64_t own_limit) {
  const SharedLimit shared = find_shared_limit();
  recorder.edit([&](RankState& state) {
    state.memory.own_limit = own_limit;
    state.memory.shared_limit = shared.bytes;
    state.memory.is_cgroup_limit = shared.is_cgroups ? 1 : 0;
    state.memory.cgroup.set(shared.cgroup);
    state.memory.cgroup_kills = oom_kills_in(shared.cgroup);
    state.memory.add(MemorySample::take(wall_time() - state.started_at, {}));
  });
  return recorder;
}

}  // namespace

// The thread is in no runtime's ledger: it outlives the runtime, to watch it close.
Watchdog::Watchdog(FlightRecorder& recorder, const WatchdogOptions& options,
                   std::function<void()> end_rank)
    : recorder_(with_limits(recorder, options.memory_limit)),
      options_(options),
      end_rank_(std::move(end_rank)),
      last_cgroup_kills_(recorder.edit([](RankState& state) { return state.memory.cgroup_kills; })),
      thread_(Ledger(), "watchdog", [this] { close_quietly([this] { watch(); }); }) {}

Watchdog::~Watchdog() {
  const std::lock_guard lock(mutex_);
  is_stopping_ = true;
  changed_.notify_all();
}

void Watchdog::follow(const Ledger& ledger) {
  const std::lock_guard lock(mutex_);
  ledger_ = ledger;
}

void Watchdog::watch() {
  const Milliseconds tick = options_.memory_limit > 0 ? kTickUnderLimit : kTick;
  std::unique_lock lock(mutex_);
  auto last = std::chrono::steady_clock::now();
  while (!changed_.wait_for(lock, tick, [this] { return is_stopping_; })) {
    const Balance balance = ledger_.balance();
    lock.unlock();
    const auto slept = std::chrono::floor<Milliseconds>(std::chrono::steady_clock::now() - last);
    last += slept;
    const Milliseconds elapsed = std::min(slept, kLongestTick);
    watch_memory(elapsed, balance);
    watch_progress(elapsed, balance);
    watch_waiting(elapsed);
    lock.lock();
  }
}

void Watchdog::watch_memory(Milliseconds elapsed, const Balance& balance) {
  MemorySample sample = MemorySample::take(0, balance);
  const std::string cgroup = recorder_.edit([&](RankState& state) {
    state.alive_at = wall_time();
    sample.age = state.alive_at - state.started_at;
    if (state.outcome == Outcome::kNone) state.memory.add(sample);
    return std::string(state.memory.cgroup.view());
  });
  if ((since_cgroup_read_ += elapsed) >= 1s) {
    since_cgroup_read_ = {};
    // One reading behind, because the count rises just before the process is killed.
    recorder_.edit([&](RankState& state) { state.memory.cgroup_kills = last_cgroup_kills_; });
    last_cgroup_kills_ = oom_kills_in(cgroup);
  }

  const int64_t limit = options_.memory_limit;
  if (limit > 0 && sample.resident > limit) note_over_limit(sample.resident);
  if (!is_over_limit_) return;
  // The main thread throws at its next note, unless it is busy taking ever more.
  if ((over_limit_for_ += elapsed) > kTimeToUnwind || sample.resident > limit + limit / 8) {
    end_rank_();
  }
}

void Watchdog::note_over_limit(int64_t bytes) {
  recorder_.note_outcome(Outcome::kOutOfMemory,
                         fmt::format("it needs {} of memory, over the --memory-limit of {}.",
                                     readable_bytes(bytes), readable_bytes(options_.memory_limit)));
  is_over_limit_ = true;
}

void Watchdog::check_memory(int64_t more) {
  if (options_.memory_limit > 0 && more > 0) {
    const int64_t needed = private_memory() + more;
    if (needed > options_.memory_limit) note_over_limit(needed);
  }
  if (is_over_limit_) {
    fail(recorder_.edit([](RankState& state) { return std::string(state.message.view()); }));
  }
}

void Watchdog::watch_progress(Milliseconds elapsed, const Balance& balance) {
  if (std::exchange(last_balance_, balance) != balance) recorder_.note_progress();
  since_progress_ += elapsed;
  since_any_progress_ += elapsed;
  const int64_t own = recorder_.progress_count();
  if (std::exchange(progress_seen_, own) != own) {
    since_progress_ = since_any_progress_ = {};
    has_taken_stacks_ = false;
    next_warning_ = std::min(kFirstWarning, options_.timeout / 2);
  }
  // Only a rank that waits hears from the others.
  const int64_t others = recorder_.peer_progress_count();
  if (std::exchange(peer_progress_seen_, others) != others) since_any_progress_ = {};

  since_heartbeat_ += elapsed;
  if (progress_at_heartbeat_ != own &&
      since_heartbeat_ >= std::min<Milliseconds>(options_.timeout / 10, 5s)) {
    recorder_.send_heartbeats();
    progress_at_heartbeat_ = own;
    since_heartbeat_ = {};
  }

  // A little early: a rank on another machine cannot ask for them, and its launcher may kill this
  // one.
  if (!has_taken_stacks_ && since_any_progress_ > options_.timeout * 9 / 10 &&
      since_waiting_ > kLongestTick) {
    has_taken_stacks_ = true;
    request_stacks(recorder_.unguarded_state().process, StackReason::kStalled);
  }
  if (since_any_progress_ > options_.timeout + kGrace) {
    recorder_.note_outcome(Outcome::kHung, fmt::format("it made no progress for {}.",
                                                       span_text(since_progress_.count())));
    end_rank_();
  }
}

void Watchdog::watch_waiting(Milliseconds elapsed) {
  const int64_t waits = recorder_.wait_count();
  since_waiting_ = std::exchange(waits_seen_, waits) != waits ? 0ms : since_waiting_ + elapsed;
  if (since_waiting_ > kLongestTick && !recorder_.has_given_up()) recorder_.note_wait_over();
  if (next_warning_ == 0ms || since_progress_ < next_warning_) return;
  next_warning_ *= 2;

  const std::string span = span_text(since_progress_.count());
  const bool is_peer_at_work = since_any_progress_ < since_progress_ / 2;
  const std::string warning = recorder_.edit([&](const RankState& state) -> std::string {
    if (state.outcome != Outcome::kNone) return "";
    if (state.awaited == kNoRank) {
      return fmt::format("rank {} has made no progress for {} ({}).", state.rank, span,
                         state.place);
    }
    if (state.rank != (state.awaited == 0 ? 1 : 0)) return "";  // One speaks for all who wait.
    std::string collective = "start-up";
    state.collectives.visit([&](std::string_view latest) { collective = latest; });
    return fmt::format("rank {} has waited {} for rank {} in {}.", state.rank, span, state.awaited,
                       collective);
  });
  if (warning.empty()) return;
  recorder_.warn(warning +
                 (is_peer_at_work
                      ? " It is slow, but getting on."
                      : fmt::format(" The job ends after {} without progress (--timeout).",
                                    span_text(options_.timeout.count()))));
}

}  // namespace coppice::dist
