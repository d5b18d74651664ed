#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>

#include "base/file.h"
#include "base/text.h"
#include "dist/launch/supervisor.h"
#include "dist/rendezvous/membership.h"
#include "dist/rendezvous/socket.h"
#include "dist/system/limits.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;
using namespace std::chrono_literals;
using ::testing::Not;

// A running sample_job, with pipes for its standard input and error.
class SampleJob {
 public:
  // Returns once every rank is ready.
  SampleJob(int ranks, std::string transport, std::string scenario) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);  // Orphaned ranks come here, where their end can be seen.
    int input[2];
    int output[2];
    if (pipe2(input, O_CLOEXEC) != 0 || pipe2(output, O_CLOEXEC) != 0) fail("no pipes");
    input_ = Descriptor(input[1]);
    output_ = Descriptor(output[0]);
    spawn(
        {"tests/dist/sample_job", std::to_string(ranks), std::move(transport), std::move(scenario)},
        Descriptor(input[0]), Descriptor(output[1]));
    while (std::ssize(pids_) < ranks) {
      if (!read_line()) fail_fmt("the job ended early: {}", text_);
    }
  }
  ~SampleJob() {
    if (launcher_ == 0) return;
    kill(launcher_, SIGKILL);
    waitpid(launcher_, nullptr, 0);
  }

  pid_t launcher() const { return launcher_; }
  pid_t pid_of(int rank) const { return pids_.at(rank); }
  const std::string& text() const { return text_; }
  void stop_reading() { output_ = {}; }

  // The launcher's exit status, or minus its signal. The pipe stays open while any rank lives.
  int finish() {
    input_ = {};
    while (output_.is_open() && read_line()) continue;
    int status = 0;
    waitpid(std::exchange(launcher_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }

  void expect_nothing_left() const {
    for (const auto& [rank, pid] : pids_) EXPECT_NE(kill(pid, 0), 0) << "rank " << rank;
    const Endpoint meeting_place = Endpoint::parse("127.0.0.1", port_);
    EXPECT_FALSE(connect_to(meeting_place, Clock::now() + 1min, Ledger()).is_open());
  }

 private:
  void spawn(std::array<std::string, 4> words, const Descriptor& input, const Descriptor& output) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
    char* argv[] = {words[0].data(), words[1].data(), words[2].data(), words[3].data(), nullptr};
    const int error = posix_spawn(&launcher_, argv[0], &actions, nullptr, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) fail_fmt("{}: {}", words[0], system_message(error));
  }

  bool read_line() {
    std::string line;
    for (char next = 0; next != '\n'; line += next) {
      if (read(output_.get(), &next, 1) != 1) return false;
    }
    text_ += line;
    int rank = 0;
    pid_t pid = 0;
    if (std::sscanf(line.c_str(), "ready %d %d %d", &rank, &pid, &port_) == 3) pids_[rank] = pid;
    return true;
  }

  Descriptor input_;
  Descriptor output_;
  pid_t launcher_ = 0;
  std::map<int, pid_t> pids_;
  int port_ = 0;
  std::string text_;
};

std::string mappings_of(pid_t pid) {
  std::string text;
  std::getline(std::ifstream(fmt::format("/proc/{}/maps", pid)), text, '\0');
  return text;
}

TEST(Supervise, RunsTwoJobsAtOnce) {
  SampleJob first(3, "shm", "patient");
  SampleJob second(3, "tcp", "collectives");
  for (SampleJob* job : {&second, &first}) {
    EXPECT_EQ(job->finish(), 0) << job->text();
    EXPECT_THAT(job->text(), Not(HasSubstr("coppice:")));
    job->expect_nothing_left();
  }
}

TEST(Supervise, NamesAKilledRankAndSoDoItsPeers) {
  for (const char* transport : {"shm", "tcp"}) {
    for (const int victim : {0, 2}) {
      SampleJob job(3, transport, "forever");
      usleep(100'000);  // So that the kill most likely lands within a transfer.
      EXPECT_THAT(mappings_of(job.pid_of(victim)),
                  AllOf(HasSubstr("sample_job"), Not(HasSubstr("/dev/shm"))));
      kill(job.pid_of(victim), SIGKILL);
      EXPECT_EQ(job.finish(), 128 + SIGKILL);
      EXPECT_THAT(job.text(),
                  AllOf(HasSubstr(fmt::format("coppice: rank {} was killed by SIGKILL", victim)),
                        HasSubstr("unconfirmed"), HasSubstr("out-of-memory"),
                        HasSubstr(fmt::format("error: rank {} has died", victim))));
      job.expect_nothing_left();
    }
  }
}

TEST(Supervise, BlamesTheCauseThoughItsPeersEndFirst) {
  SampleJob job(2, "shm", "bad-input");
  EXPECT_EQ(job.finish(), 2);
  EXPECT_THAT(job.text(), AllOf(HasSubstr("error: no such file"),
                                HasSubstr("coppice: rank 1 failed with exit status 2")));
}

TEST(Supervise, FailsWhenARankLeavesEarly) {
  SampleJob job(2, "shm", "deserter");
  EXPECT_EQ(job.finish(), 1);
  EXPECT_THAT(job.text(), AllOf(HasSubstr("error: rank 1 has died or left"),
                                HasSubstr("coppice: rank 0 lost another rank")));
}

TEST(Supervise, EndsRanksThatIgnoreTheRequest) {
  SampleJob job(3, "shm", "deaf");
  kill(job.pid_of(1), SIGUSR1);
  EXPECT_EQ(job.finish(), 128 + SIGUSR1);
  EXPECT_THAT(job.text(), HasSubstr("coppice: rank 1 was killed by SIGUSR1"));
  job.expect_nothing_left();
}

TEST(Supervise, StopsOnASignal) {
  for (const auto& [signal, name] : {std::pair{SIGINT, "SIGINT"}, {SIGTERM, "SIGTERM"}}) {
    SampleJob job(2, "shm", "forever");
    kill(job.launcher(), signal);
    EXPECT_EQ(job.finish(), 128 + signal);
    EXPECT_THAT(job.text(), HasSubstr(fmt::format("coppice: stopped by {}", name)));
    job.expect_nothing_left();
  }
}

TEST(Supervise, NoRankOutlivesAKilledLauncher) {
  SampleJob job(3, "shm", "deaf");
  kill(job.launcher(), SIGKILL);
  EXPECT_EQ(job.finish(), -SIGKILL);
  for (int rank = 0; rank < 3; ++rank) {
    int status = 0;
    ASSERT_EQ(waitpid(job.pid_of(rank), &status, 0), job.pid_of(rank));
    EXPECT_EQ(WTERMSIG(status), SIGKILL);
  }
  job.expect_nothing_left();
}

TEST(Supervise, SurvivesAHangUpAndABrokenPipe) {
  SampleJob job(2, "shm", "patient");
  for (const pid_t pid : {job.launcher(), job.pid_of(0), job.pid_of(1)}) kill(pid, SIGHUP);
  job.stop_reading();
  EXPECT_EQ(job.finish(), 0);
}

TEST(Supervise, SetsTheUsualVariablesOverInheritedOnes) {
  const std::string folder = fresh_folder();
  const std::string script = "echo $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR > $0/$RANK";
  setenv("RANK", "7", 1);
  EXPECT_EQ(supervise({"sh", "-c", script, folder}, 2), 0);
  unsetenv("RANK");
  EXPECT_EQ(read_file(folder + "/0", 100), "0 2 127.0.0.1\n");
  EXPECT_EQ(read_file(folder + "/1", 100), "1 2 127.0.0.1\n");
}

TEST(Supervise, RefusesWhatItCannotRun) {
  const std::string missing = fresh_folder() + "/missing";
  EXPECT_THAT(input_error_of([&] { supervise({missing}, 2); }),
              HasSubstr(missing + ": cannot run: No such file"));
  EXPECT_THAT(input_error_of([] { supervise({"true"}, 0); }), HasSubstr("1 to 1024 ranks, not 0"));
  EXPECT_THAT(input_error_of([] { supervise({}, 2); }), HasSubstr("no program"));
}

std::string root_with(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = fresh_folder();
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  }
  return root;
}

int cores_with(const std::map<std::string, std::string>& files) {
  return usable_cores(root_with(files));
}

TEST(MemoryQuota, IsTheLeastOfTheEnclosingGroups) {
  EXPECT_EQ(memory_quota(root_with({{"proc/self/cgroup", "0::/job/step\n"},
                                    {"sys/fs/cgroup/job/step/memory.max", "max\n"},
                                    {"sys/fs/cgroup/job/memory.max", "4096\n"},
                                    {"sys/fs/cgroup/memory.max", "8192\n"}})),
            4096);
  const auto in_version1 = [](const char* limit) {
    return memory_quota(root_with({{"proc/self/cgroup", "5:memory:/a\n"},
                                   {"sys/fs/cgroup/memory/a/memory.limit_in_bytes", limit}}));
  };
  EXPECT_EQ(in_version1("1024\n"), 1024);
  EXPECT_EQ(in_version1("9223372036854771712\n"), std::nullopt);
}

TEST(CoresOfRank, IsItsShareOfTheJobs) {
  const auto share = [](int ranks, const char* cpus) {
    return cores_of_rank(ranks, root_with({{"proc/self/cgroup", "0::/job\n"},
                                           {"sys/fs/cgroup/job/cpuset.cpus.effective", cpus}}));
  };
  EXPECT_EQ(share(1, "5\n"), 1);
  EXPECT_EQ(share(1, "0,2\n"), std::min(cores_with({}), 2));
  EXPECT_EQ(share(2, "0-1,8\n"), 1);
  EXPECT_EQ(share(kMaxRanks, "0-3\n"), 1);
}

TEST(UsableCores, HonoursAffinityAndQuotas) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  const std::pair<std::string, std::string> in_group = {"proc/self/cgroup", "0::/job/step\n"};
  EXPECT_EQ(cores_with({}), CPU_COUNT(&allowed));
  EXPECT_EQ(cores_with({in_group, {"sys/fs/cgroup/job/step/cpu.max", "max 100000\n"}}),
            CPU_COUNT(&allowed));
  EXPECT_EQ(cores_with({in_group, {"sys/fs/cgroup/job/cpu.max", "150000 100000\n"}}), 1);
  EXPECT_EQ(cores_with({{"proc/self/cgroup", "5:memory:/a\n4:cpu,cpuacct:/docker/a\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            1);
}

}  // namespace
}  // namespace coppice::dist
