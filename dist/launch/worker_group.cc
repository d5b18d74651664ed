#include "dist/launch/worker_group.h"

#include <algorithm>
#include <utility>

namespace coppice::dist {
namespace {

using namespace std::chrono_literals;

// Once one rank has failed, how long the others have to print what they know.
constexpr auto kTimeToExplain = 800ms;
// A failing rank drops its connections before it has freed its memory and printed why, so its peers
// may well end first. Stopping it then would lose the cause.
constexpr auto kTimeToFindCause = 5s;
constexpr auto kTimeToEnd = 400ms;
// When an elastic job has lost a node, rank 0 may still save its work.
constexpr auto kTimeToSave = 30s;
// Once one rank has stopped unasked, how long the others have to follow before they are asked.
constexpr auto kTimeToFollow = 10s;
// Once the signal itself has killed a rank, the others may wait for it in vain.
constexpr auto kTimeWithoutPeer = 30s;
// `timeout` and schedulers send one signal both to a process and to its group.
constexpr auto kEcho = 200ms;

bool has_lasted(const std::optional<Clock::time_point>& since, Clock::duration duration) {
  return since && Clock::now() - *since > duration;
}

}  // namespace

WorkerGroup::WorkerGroup(std::vector<RankSpec> specs, Nodes& nodes, SignalQueue& signals,
                         StandardStreams& streams)
    : nodes_(nodes), signals_(signals), streams_(streams) {
  for (RankSpec& spec : specs) processes_.emplace_back(std::move(spec), streams);
}

RunResult WorkerGroup::run() {
  while (has_work_left() && !must_end_ranks()) watch();
  const bool was_cut_short = is_running();
  end_ranks();
  RunResult own = own_result();
  if (was_cut_short && stop_signal_ != 0 && !own.is_failure())
    own = RunResult::stopped_by(stop_signal_);
  nodes_.announce(own, true);
  while (!nodes_.is_result_final() && !must_stop_at_once_) watch();
  return nodes_.is_result_final() ? nodes_.result() : RunResult::stopped_by(stop_signal_);
}

bool WorkerGroup::is_running() const {
  return std::ranges::any_of(processes_, &RankProcess::is_running);
}

bool WorkerGroup::has_work_left() const {
  // These signals kill a wrapper script at once, while its program still saves its work.
  const auto was_wrapper = [this](const RankExit& one) {
    return stop_signal_ != 0 && one.signal == stop_signal_ && stop_signal_ != SIGINT &&
           processes_[one.rank - nodes_.first_rank()].has_writers();
  };
  return is_running() || std::ranges::any_of(exits_, was_wrapper);
}

bool WorkerGroup::must_end_ranks() const {
  const bool lacks_cause = nodes_.result().kind == RunResult::Kind::kLostPeer;
  const auto was_killed = [](const RankExit& one) { return one.signal != 0; };
  return must_stop_at_once_ ||
         has_lasted(failed_at_, lacks_cause ? kTimeToFindCause : kTimeToExplain) ||
         (has_lasted(first_stopped_at_, kTimeWithoutPeer) &&
          std::ranges::any_of(exits_, was_killed));
}

void WorkerGroup::end_ranks() {
  is_ending_ranks_ = true;  // The exits that this causes explain nothing.
  if (!must_stop_at_once_) send_to_all(SIGTERM);
  const bool may_save =
      nodes_.is_elastic() && nodes_.index() == 0 &&
      (!nodes_.change().empty() || nodes_.result().kind == RunResult::Kind::kLostNode);
  const Clock::time_point deadline = Clock::now() + (may_save ? kTimeToSave : kTimeToEnd);
  while (is_running() && !must_stop_at_once_ && Clock::now() < deadline) watch();
  send_to_all(SIGKILL);
  processes_.clear();
}

void WorkerGroup::watch() {
  std::vector<pollfd> watched = {signals_.watched()};
  for (const RankProcess& process : processes_) process.watch(watched);
  streams_.watch(watched);
  nodes_.watch(watched);
  wait_for_any(watched, Clock::now() + 100ms);

  for (const SignalQueue::Signal& signal : signals_.take()) take(signal);
  const RunResult::Kind before = own_result().kind;
  for (RankProcess& process : processes_) {
    const std::optional<RankExit> ending = process.collect();
    if (ending && !is_ending_ranks_) exits_.push_back(*ending);
  }
  streams_.flush();
  nodes_.pump();
  if (stop_signal_ == 0 && nodes_.stop_signal() != 0) ask_to_stop(nodes_.stop_signal());
  if (const std::string change = nodes_.change();
      !change.empty() && !std::exchange(has_told_of_change_, true)) {
    streams_.say(change + " The job regroups.");
  }
  if (is_ending_ranks_) return;

  if (const RunResult own = own_result(); own.kind != before) nodes_.announce(own, false);
  const RunResult result = nodes_.result();
  if (!result.is_failure())
    failed_at_.reset();  // The launcher's own signal may come a moment late.
  if (result.is_failure() && !failed_at_) failed_at_ = Clock::now();
  if (result.kind != RunResult::Kind::kStopped) return;
  if (!first_stopped_at_) first_stopped_at_ = Clock::now();
  if (stop_signal_ == 0 && has_lasted(first_stopped_at_, kTimeToFollow))
    ask_to_stop(result.status - kExitBySignal);
}

void WorkerGroup::take(const SignalQueue::Signal& signal) {
  if (signal.number == SIGTSTP) {
    send_to_all(SIGSTOP);
    raise(SIGSTOP);
    return send_to_all(SIGCONT);
  }
  if (signal.number == SIGINT) {
    if (interrupted_at_ && (signal.is_from_keyboard || has_lasted(interrupted_at_, kEcho)))
      must_stop_at_once_ = true;
    if (!interrupted_at_) {
      interrupted_at_ = Clock::now();
      streams_.say("the ranks are asked to stop. A second SIGINT (Ctrl-C) ends them at once.");
    }
  }
  nodes_.announce_stop(signal.number);
  // A program may take SIGUSR1 for something else and go on, so a later signal is passed on too.
  if (signal.number == stop_signal_ && signal.number == SIGINT) return;
  ask_to_stop(signal.number);
}

void WorkerGroup::ask_to_stop(int signal) {
  if (stop_signal_ == 0) stop_signal_ = signal;
  send_to_all(signal);
}

void WorkerGroup::send_to_all(int signal) const {
  for (const RankProcess& process : processes_) process.send(signal);
}

}  // namespace coppice::dist
