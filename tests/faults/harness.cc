#include "tests/faults/harness.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "base/strings.h"
#include "base/text.h"

namespace coppice::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kJob = "tests/faults/tiny_job";

}  // namespace

int count_of(int quick, int full) {
  return std::getenv("COPPICE_FULL_COUNTS") != nullptr ? full : quick;
}

void wait_until(const std::function<bool()>& condition, const std::string& what) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) fail_fmt("waited in vain for {}", what);
    usleep(1000);
  }
}

Job::Job(const std::string& script) {
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const char* arguments[] = {"sh", "-c", script.c_str(), nullptr};
  const int error =
      posix_spawn(&pid_, "/bin/sh", nullptr, &attributes, const_cast<char**>(arguments), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) fail_fmt("cannot start a job: {}", system_message(error));
}

Job::~Job() {
  if (has_ended()) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::vector<pid_t> Job::ranks() const {
  std::vector<pid_t> children;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
    const pid_t pid = std::atoi(entry.path().filename().c_str());
    std::string line;
    if (pid > 0) std::getline(std::ifstream(entry.path() / "stat"), line);
    // "PID (NAME) STATE PARENT ..."
    const size_t name_end = line.rfind(')');
    if (name_end != line.npos && std::atoi(&line[name_end + 4]) == pid_) children.push_back(pid);
  }
  return children;
}

bool Job::has_ended() {
  if (int status = 0; status_ < 0 && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return status_ >= 0;
}

int Job::wait() {
  wait_until([this] { return has_ended(); }, "the job to end");
  return status_;
}

FaultTest::FaultTest() : ProgramTest(kJob) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  fs::create_directory(path("tmp"));
}

Job FaultTest::start(const std::string& arguments, const std::string& variables) const {
  remove("held");
  return Job(fmt::format("cd '{}' && TMPDIR=$PWD/tmp {} exec '{}' {} >output 2>&1", path(""),
                         variables, fs::absolute(kJob), arguments));
}

pid_t FaultTest::held_rank() const {
  wait_until([&] { return fs::exists(path("held")); }, "a rank to be held");
  return std::stoi(content("held"));
}

std::string FaultTest::launched(const std::string& launch_flags) {
  return fmt::format("launch {} -- '{}' ", launch_flags, fs::absolute(kJob));
}

void FaultTest::stop_at(int read, const std::string& arguments) const {
  Job job = start(arguments + " --workers 0", fmt::format("HOLD_TRAIN={}", read));
  kill(held_rank(), SIGTERM);
  EXPECT_EQ(job.wait(), 128 + SIGTERM) << content("output");
}

std::vector<std::string> FaultTest::results(const std::string& run) const {
  const std::set<std::string> keys = {"kind",       "level",      "epoch",      "step", "steps",
                                      "lr",         "loss",       "eval_loss",  "top1", "top5",
                                      "train_loss", "train_top1", "at_baseline"};
  std::vector<std::string> lines;
  for (const std::string& line : split(content(run + "/metrics.jsonl"), '\n')) {
    if (line.empty()) continue;
    const bool is_whole = line.rfind("{\"kind\"") == 0 && line.back() == '}';
    std::string& kept = lines.emplace_back(is_whole ? "" : "torn: " + line);
    for (const std::string& item : split(line.substr(1, line.size() - 2), ',')) {
      if (keys.contains(item.substr(1, item.find("\":") - 1))) kept += item + ' ';
    }
  }
  for (Row& row : levels(run)) {
    row.erase("seconds");
    std::string& kept = lines.emplace_back();
    for (const auto& [column, cell] : row) kept += fmt::format("{}={} ", column, cell);
  }
  for (const std::string& file : files(run)) {
    if (file.find(".partial") != file.npos && !file.starts_with("logs/")) lines.push_back(file);
    if (!file.starts_with("levels/")) continue;
    lines.push_back(
        fmt::format("{} {}", file, std::hash<std::string>()(content(run + '/' + file))));
  }
  return lines;
}

std::vector<std::string> FaultTest::files(const std::string& folder) const {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path(folder))) {
    if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(path(folder)));
  }
  std::ranges::sort(names);
  return names;
}

void FaultTest::remove(const std::string& name) const { fs::remove_all(path(name)); }

bool FaultTest::has_children() {
  siginfo_t ignored{};
  return waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void FaultTest::reap_orphans() {
  wait_until([] { return waitpid(-1, nullptr, WNOHANG) < 0; }, "orphaned ranks to end");
}

}  // namespace coppice::test
