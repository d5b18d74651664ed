#include "dist/launch/rank_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>

#include "base/error.h"
#include "dist/launch/exit_status.h"

namespace coppice::dist {
namespace {

std::vector<std::string> environment_for(const Membership& membership) {
  const std::vector<std::string> own = membership.to_environment();
  std::vector<std::string> all = own;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view inherited = *entry;
    const std::string_view name = inherited.substr(0, inherited.find('=') + 1);
    if (std::ranges::none_of(own, [&](const std::string& set) { return set.starts_with(name); })) {
      all.emplace_back(inherited);
    }
  }
  return all;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// Run through the link, every rank would show in `top` as "exe".
std::string recognisable_path(const std::string& program) {
  char path[PATH_MAX];
  return program == "/proc/self/exe" && realpath(program.c_str(), path) != nullptr ? path : program;
}

// Runs between fork and exec, so it must not allocate or lock. Writes errno to `report` if it
// fails.
[[noreturn]] void become_rank(char** arguments, char** environment, pid_t launcher, int listener,
                              int report) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(kExitFailed);  // The launcher died before that took effect.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (listener >= 0) fcntl(listener, F_SETFD, 0);
  execvpe(arguments[0], arguments, environment);
  const int error = errno;
  _exit(write(report, &error, sizeof error) < 0 ? kExitFailed : kExitBadInput);
}

void reap(pid_t pid) {
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) continue;
}

}  // namespace

RankProcess::RankProcess(std::vector<std::string> command, const Membership& membership) {
  command.front() = recognisable_path(command.front());
  std::vector<std::string> variables = environment_for(membership);
  std::vector<char*> arguments = pointers_to(command);
  std::vector<char*> environment = pointers_to(variables);
  const int listener = membership.listener ? membership.listener->get() : -1;
  const pid_t launcher = getpid();

  // A successful exec closes the pipe with nothing written.
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail("cannot start a rank: ", system_message(errno));
  const Descriptor reader(ends[0]);
  {
    const Descriptor writer(ends[1]);
    pid_ = fork();
    if (pid_ < 0) fail("cannot start rank ", membership.rank, ": ", system_message(errno));
    if (pid_ == 0) become_rank(arguments.data(), environment.data(), launcher, listener, ends[1]);
  }
  int error = 0;
  while (read(reader.get(), &error, sizeof error) < 0 && errno == EINTR) continue;
  if (error != 0) {
    reap(pid_);
    refuse_input(command.front(), ": cannot run: ", system_message(error));
  }
}

RankProcess::~RankProcess() {
  if (!is_running()) return;
  send(SIGKILL);
  reap(pid_);
}

std::optional<Ending> RankProcess::collect() {
  int status = 0;
  if (!is_running() || waitpid(pid_, &status, WNOHANG) != pid_) return std::nullopt;
  pid_ = 0;
  if (WIFSIGNALED(status)) return Ending{.signal = WTERMSIG(status)};
  return Ending{.status = WEXITSTATUS(status)};
}

void RankProcess::send(int signal) const {
  if (is_running()) kill(pid_, signal);
}

}  // namespace coppice::dist
