#include "dist/launch/supervisor.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/descriptor.h"
#include "base/sha256.h"
#include "base/text.h"
#include "dist/diagnostics/job_report.h"
#include "dist/launch/worker_group.h"
#include "dist/rendezvous/handshake.h"
#include "dist/rendezvous/launchers.h"
#include "dist/rendezvous/socket.h"
#include "dist/system/environment.h"
#include "dist/system/limits.h"

namespace coppice::dist {
namespace {

constexpr int kUsualPort = 29500;

struct StoppedEarly {
  int signal;
};

// Each rank costs the launcher five descriptors, and the usual limit is 1,024.
void allow_descriptors_for(int ranks) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur =
      std::min(limit.rlim_max, std::max<rlim_t>(limit.rlim_cur, 8 * ranks + 2 * kMaxRanks));
  setrlimit(RLIMIT_NOFILE, &limit);
}

LauncherRecord record_of(const RunResult& result, const WorkerGroup& workers) {
  const auto began = std::chrono::floor<std::chrono::milliseconds>(workers.began());
  LauncherRecord record{.started_at = began.time_since_epoch().count(), .cause = result.cause};
  for (const RankExit& ending : workers.exits()) {
    if (RunResult::of({ending}, workers.stop_signal()).is_failure()) record.exits.push_back(ending);
  }
  return record;
}

// The launcher of one node, which torchelastic calls the agent.
class Supervisor {
 public:
  Supervisor(std::vector<std::string> command, LaunchOptions options)
      : command_(std::move(command)), options_(std::move(options)) {
    allow_descriptors_for(options_.ranks);
    make_log_folder();
    node_ = {.rank = options_.node.value_or(kAnyNode),
             .size = options_.nodes,
             .launcher = Launcher::kCoppice};
    read_network_variables(node_);
    if (!options_.interface.empty()) node_.interface = options_.interface;
    if (options_.has_several_nodes()) {
      place_on_several_machines();
    } else {
      place_on_this_machine();
    }
  }

  int run() {
    int status = 0;
    try {
      status = run_attempts();
    } catch (const Error& error) {
      if (lobby_) lobby_->dismiss(exit_status_for(error));
      throw;
    }
    if (lobby_) lobby_->dismiss(status);
    streams_.drain();
    return status;
  }

 private:
  void make_log_folder() {
    if (options_.log_folder.empty()) return;
    // A node that is cut off must not mix its files, or its reports, with the job's.
    if (options_.is_elastic()) options_.log_folder += '/' + host_name();
    std::error_code error;
    std::filesystem::create_directories(options_.log_folder, error);
    if (error) {
      refuse_fmt("{}: cannot create the log folder: {}", options_.log_folder, error.message());
    }
    logs_ = OpenFolder(options_.log_folder);
  }

  void place_on_this_machine() {
    reservation_ = reserve_port(Endpoint::parse(kLoopback, options_.port), Ledger());
    node_.address = kLoopback;
    node_.port = local_endpoint(reservation_).port;
    node_.secret = random_secret();
  }

  void place_on_several_machines() {
    choose_address(list_interfaces(), node_.interface);  // Refuses a wrong name before any wait.
    node_.address = options_.address.empty() ? kLoopback : options_.address;
    node_.port = options_.port != 0 ? options_.port : kUsualPort;
    node_.job_name =
        "launchers of " + (options_.job_name.empty() ? default_job_name() : options_.job_name);
    node_.secret = variable("COPPICE_JOB_TOKEN");
    node_.shared_folders = options_.shared_folders;
    if (options_.is_elastic()) lobby_.emplace(node_, options_, streams_);
  }

  int run_attempts() try {
    Nodes::Offer offer{.ranks = options_.ranks, .max_restarts = options_.max_restarts};
    for (int expected = options_.max_nodes;;) {
      Nodes nodes = meet(offer, expected);
      offer.restart_count = nodes.restart_count() + 1;
      offer.failures = nodes.failures();

      WorkerGroup workers(rank_specs(nodes), nodes, signals_, streams_);
      const RunResult result = workers.run();
      if (lobby_) expected = nodes.expected_next();
      if (!nodes.change().empty()) continue;
      if (result.kind != RunResult::Kind::kDone) report(result, workers);
      if (result.is_failure() && options_.on_failure) options_.on_failure();
      if (!result.is_failure() || result.kind == RunResult::Kind::kBadInput ||
          workers.stop_signal() != 0 || ++offer.failures > nodes.max_restarts()) {
        return result.status;
      }
      streams_.say(fmt::format("starting the ranks again: restart {} of {}.", offer.failures,
                               nodes.max_restarts()));
    }
  } catch (const StoppedEarly& stop) {
    streams_.say(RunResult::stopped_by(stop.signal).cause);
    return kExitBySignal + stop.signal;
  } catch (const Lobby::JobHasEnded& end) {
    streams_.say(fmt::format("the job has ended with exit status {}, while this node waited.",
                             end.exit_status));
    return end.exit_status;
  } catch (const PeerError& error) {
    throw Error(error.what());  // No launcher above this one looks for a better cause.
  }

  Nodes meet(const Nodes::Offer& offer, int expected) {
    const auto check = [this] { throw_if_stopped(); };
    check();
    if (!lobby_) {
      Nodes nodes(node_, offer, options_.join_timeout, check);
      node_.rank = nodes.index();
      return nodes;
    }
    while (true) {
      Nodes nodes(*lobby_, expected, offer, check);
      expected = nodes.expected_next();
      if (!nodes.have_all_offered()) continue;
      node_.port = lobby_->port();
      streams_.say(fmt::format("this is node {} of {}, and the world size is {}.", nodes.index(),
                               nodes.count(), nodes.world_size()));
      return nodes;
    }
  }

  // The one place that tells why an attempt did not succeed.
  void report(const RunResult& result, const WorkerGroup& workers) {
    const LauncherRecord record = record_of(result, workers);
    if (!result.is_failure()) record_forced_stop(logs_.path(), record);
    const bool has_logs = result.is_failure() && !logs_.path().empty();
    if (const std::string text = has_logs ? explain_job(logs_.path(), record) : ""; !text.empty()) {
      return streams_.say(text);
    }
    streams_.say(fmt::format("{} All ranks have ended.{}", result.cause,
                             has_logs ? " Their logs are in " + logs_.path() : ""));
  }

  void throw_if_stopped() {
    streams_.flush();
    for (const SignalQueue::Signal& signal : signals_.take()) {
      if (is_stop_signal(signal.number)) throw StoppedEarly{signal.number};
    }
  }

  std::vector<RankSpec> rank_specs(const Nodes& nodes) const {
    std::vector<RankSpec> specs;
    for (int local_rank = 0; local_rank < options_.ranks; ++local_rank) {
      const int rank = nodes.first_rank() + local_rank;
      specs.push_back(
          {.rank = rank,
           .command = command_,
           .variables = variables_for(nodes, local_rank),
           .log_path =
               logs_.path().empty() ? "" : fmt::format("{}/rank-{}.log", logs_.path(), rank),
           .log_heading = fmt::format("== rank {} of {} on {}, attempt {} ==\n", rank,
                                      nodes.world_size(), host_name(), nodes.restart_count() + 1),
           .may_draw = local_rank == 0});
    }
    return specs;
  }

  std::map<std::string, std::string> variables_for(const Nodes& nodes, int local_rank) const {
    const auto text = [](int number) { return std::to_string(number); };
    const auto unless_set = [](const char* name, const std::string& value) {
      return std::pair(std::string(name), has_variable(name) ? variable(name) : value);
    };
    const int rank = nodes.first_rank() + local_rank;
    return {{"RANK", text(rank)},
            {"WORLD_SIZE", text(nodes.world_size())},
            {"LOCAL_RANK", text(local_rank)},
            {"LOCAL_WORLD_SIZE", text(options_.ranks)},
            {"GROUP_RANK", text(nodes.index())},
            {"GROUP_WORLD_SIZE", text(nodes.count())},
            {"ROLE_NAME", "default"},
            {"ROLE_RANK", text(rank)},
            {"ROLE_WORLD_SIZE", text(nodes.world_size())},
            {"MASTER_ADDR", node_.address},
            {"MASTER_PORT", text(node_.port)},
            {"TORCHELASTIC_RESTART_COUNT", text(nodes.restart_count())},
            {"TORCHELASTIC_MAX_RESTARTS", text(nodes.max_restarts())},
            {"TORCHELASTIC_RUN_ID", options_.job_name.empty() ? "none" : options_.job_name},
            // Unlike torchrun, this launcher leaves MASTER_PORT to rank 0.
            {"TORCHELASTIC_USE_AGENT_STORE", "False"},
            unless_set("OMP_NUM_THREADS", text(std::max(usable_cores() / options_.ranks, 1))),
            unless_set("PYTHONUNBUFFERED", "1"),  // Python holds back what it writes to a pipe.
            {"COPPICE_LAUNCHER", text(getpid())},
            {"COPPICE_JOB_TOKEN", sha256(nodes.secret() + text(nodes.restart_count()))},
            {"COPPICE_PORT", ""},
            {"COPPICE_MAX_NODES", lobby_ ? text(options_.max_nodes) : ""},
            {"COPPICE_INTERFACE", node_.interface},
            {"COPPICE_LOG_DIR", logs_.path()}};
  }

  std::vector<std::string> command_;
  LaunchOptions options_;
  OpenFolder logs_;
  SignalQueue signals_;  // Before any rank, so that none starts or ends unnoticed.
  StandardStreams streams_;
  Membership node_;  // This launcher's place among the launchers.
  Descriptor reservation_;
  std::optional<Lobby> lobby_;  // If the job is elastic.
};

}  // namespace

int supervise(const std::vector<std::string>& command, const LaunchOptions& options) {
  if (command.empty()) refuse_input("supervise: there is no program to run");
  const int most_nodes = std::max(options.nodes, options.max_nodes);
  for (const auto& [count, what] :
       {std::pair{options.ranks, " ranks"}, {options.nodes, " nodes"}, {most_nodes, " nodes"}}) {
    if (count < 1 || count > kMaxRanks) {
      refuse_fmt("a job has from 1 to {}{}, not {}", kMaxRanks, what, count);
    }
  }
  if (options.node && (*options.node < 0 || *options.node >= most_nodes)) {
    refuse_fmt("--node-rank {}: the nodes are counted from 0 to {}. Check --nnodes.", *options.node,
               most_nodes - 1);
  }
  return Supervisor(command, options).run();
}

int supervise(const std::vector<std::string>& command, int ranks) {
  return supervise(command, {.ranks = ranks});
}

}  // namespace coppice::dist
