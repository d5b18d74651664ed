#include "dist/launch/rank_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "dist/launch/signal_queue.h"

namespace coppice::dist {
namespace {

std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> all;
  for (const auto& [name, value] : variables) {
    if (!value.empty()) all.push_back(fmt::format("{}={}", name, value));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string inherited = *entry;
    if (!variables.contains(inherited.substr(0, inherited.find('=')))) all.push_back(inherited);
  }
  return all;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// Run through the link, every rank would show in `top` as "exe". But only the link still leads to
// this program once a rebuild has replaced its file.
std::string recognisable_path(const std::string& program) {
  char path[PATH_MAX];
  return program == "/proc/self/exe" && realpath(program.c_str(), path) != nullptr ? path : program;
}

struct SpawnArguments {
  char** arguments;
  char** environment;
  pid_t launcher;
  int output;
  int errors;
  int lifeline;
  int report;  // Gets errno if exec fails.
};

// Runs between fork and exec, so it must not allocate or lock.
[[noreturn]] void become_rank(const SpawnArguments& spawn) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != spawn.launcher) _exit(kExitFailed);  // It died before that took effect.
  setsid();
  // The signal above does not reach the rank's children, but this one does.
  fcntl(spawn.lifeline, F_SETOWN, -getpid());
  fcntl(spawn.lifeline, F_SETSIG, SIGKILL);
  fcntl(spawn.lifeline, F_SETFL, O_ASYNC);
  fcntl(spawn.lifeline, F_SETFD, 0);
  dup2(spawn.output, STDOUT_FILENO);
  dup2(spawn.errors, STDERR_FILENO);
  SignalQueue::undo_in_child();
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execvpe(spawn.arguments[0], spawn.arguments, spawn.environment);
  const int error = errno;
  _exit(write(spawn.report, &error, sizeof error) < 0 ? kExitFailed : kExitBadInput);
}

// The child starts with every signal blocked, so it never runs the launcher's handlers.
pid_t fork_rank(const SpawnArguments& spawn) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const pid_t pid = fork();
  if (pid == 0) become_rank(spawn);
  const int error = errno;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (pid < 0) fail_fmt("cannot start a rank: {}", system_message(error));
  return pid;
}

void reap(pid_t pid) {
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) continue;
}

}  // namespace

RankProcess::RankProcess(RankSpec spec, StandardStreams& streams) : rank_(spec.rank) {
  if (!spec.log_path.empty()) {
    log_ = Descriptor(open(spec.log_path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (!log_.is_open()) {
      refuse_fmt("{}: cannot write the log: {}", spec.log_path, system_message(errno));
    }
    std::ignore = write(log_.get(), spec.log_heading.data(), spec.log_heading.size());
  }
  const bool draws = spec.may_draw && isatty(STDOUT_FILENO) == 1;
  const Descriptor output = tees_.emplace_back(log_, streams.output(), draws).take_ranks_end();
  if (&streams.errors() == &streams.output()) {
    spawn(spec, output.get(), output.get());
  } else {
    spawn(spec, output.get(),
          tees_.emplace_back(log_, streams.errors(), false).take_ranks_end().get());
  }
}

void RankProcess::spawn(RankSpec& spec, int output, int errors) {
  std::string& program = spec.command.front();
  program = recognisable_path(program);
  std::vector<std::string> variables = environment_with(spec.variables);
  std::vector<char*> arguments = pointers_to(spec.command);
  std::vector<char*> environment = pointers_to(variables);
  std::tie(lifeline_reader_, lifeline_writer_) = open_pipe();

  // A successful exec closes the pipe with nothing written.
  auto [reader, writer] = open_pipe();
  pid_ = fork_rank({arguments.data(), environment.data(), getpid(), output, errors,
                    lifeline_reader_.get(), writer.get()});
  writer = {};
  int error = 0;
  while (read(reader.get(), &error, sizeof error) < 0 && errno == EINTR) continue;
  if (error != 0) {
    reap(pid_);
    refuse_fmt("{}: cannot run: {}{}", program, system_message(error),
               program.ends_with(".py") ? ". Put `python` before a script." : "");
  }
}

RankProcess::~RankProcess() {
  lifeline_writer_ = {};
  if (!is_running()) return;
  send(SIGKILL);
  reap(pid_);
}

bool RankProcess::has_writers() const { return std::ranges::any_of(tees_, &Tee::is_open); }

void RankProcess::watch(std::vector<pollfd>& watched) const {
  for (const Tee& tee : tees_) watched.push_back(tee.watched());
}

std::optional<RankExit> RankProcess::collect() {
  int status = 0;
  const bool has_ended = is_running() && waitpid(pid_, &status, WNOHANG) == pid_;
  for (Tee& tee : tees_) tee.pump();  // Afterwards, so that its last words come first.
  if (!has_ended) return std::nullopt;
  pid_ = 0;
  if (WIFSIGNALED(status)) return RankExit{.rank = rank_, .signal = WTERMSIG(status)};
  return RankExit{.rank = rank_, .status = WEXITSTATUS(status)};
}

void RankProcess::send(int signal) const {
  if (is_running()) kill(-pid_, signal);
}

}  // namespace coppice::dist
