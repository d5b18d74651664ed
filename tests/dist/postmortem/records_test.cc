// The state file, and what is concluded from states, cgroup files and a kernel log made up here.

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/file.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/diagnostics/job_report.h"
#include "dist/system/limits.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;
using ::testing::Not;
using ::testing::StartsWith;

class Records : public ::testing::Test {
 protected:
  void write(const std::string& name, std::string_view content) const {
    const std::filesystem::path path = folder_ + name;
    std::filesystem::create_directories(path.parent_path());
    replace_file(path, content);
  }

  // Of a rank of three that has just gone.
  void write_state(int rank, const std::function<void(RankState&)>& change) const {
    const auto state = std::make_unique<RankState>();
    state->rank = rank;
    state->size = 3;
    state->process = ProcessId::of(getpid());
    ++state->process.start_tick;
    state->started_at = now_ - 5000;
    state->alive_at = state->ended_at = now_;
    change(*state);
    replace_file(state_path(folder_, rank), {reinterpret_cast<char*>(state.get()), sizeof *state});
  }

  std::string folder_ = fresh_folder();
  int64_t now_ = wall_time();
};

TEST_F(Records, NotesReachTheFileWithoutBeingSaved) {
  FlightRecorder recorder;
  recorder.note_collective("first");
  recorder.keep_in(folder_ + "/launcher");
  recorder.keep_in(folder_ + "/run");
  recorder.note_place({2, 0, 40, Phase::kBackward});
  for (const char* name : {"b", "c", "d", "e"}) recorder.note_collective(name);
  for (const char* place : {"/launcher", "/run"}) {
    const std::unique_ptr<RankState> state = read_rank_state(state_path(folder_ + place, 0));
    EXPECT_EQ(to_string(state->place), "level 2, epoch 1, step 40, in the backward pass");
    std::string names;
    state->collectives.visit([&](std::string_view name) { names += name; });
    EXPECT_EQ(names, "bcde");
  }
}

TEST_F(Records, AFolderThatCannotBeWrittenCostsOnlyTheFile) {
  write("/file", "");
  FlightRecorder recorder;
  recorder.keep_in(folder_ + "/file/logs");
  recorder.note_phase(Phase::kSaving);
  EXPECT_EQ(recorder.folder(), "");
  EXPECT_EQ(recorder.unguarded_state().warnings.count, 1);
}

TEST_F(Records, OpensAStateOfVersionOne) {
  const JobStatus status = status_of_job("tests/dist/postmortem/version1");
  EXPECT_EQ(status.kind, JobStatus::Kind::kFailed);
  EXPECT_THAT(status.text,
              AllOf(StartsWith("coppice: rank 1 crashed with SIGSEGV (bad address 0x10)"),
                    HasSubstr("level 0, epoch 1, step 3"), HasSubstr("? in faulty_app+0x"),
                    HasSubstr("all_reduce of fp32")));
}

TEST_F(Records, DamagedAndNewerStatesAreNamed) {
  write_state(0, [](RankState& state) { state.version = 2; });
  write_state(1, [](RankState& state) { state.stacks.thread_count = 1000; });
  write("/rank-2.state", "coppr");
  EXPECT_THAT(status_of_job(folder_).text,
              AllOf(HasSubstr("rank-0.state: has version 2"), HasSubstr("rank-1.state: is damaged"),
                    HasSubstr("rank-2.state: is damaged")));
}

TEST_F(Records, TheCauseIsNotTheFirstRankToSpeak) {
  write_state(0, [&](RankState& state) {
    state.outcome = Outcome::kLostPeer;
    state.ended_at = now_ - 100;
    state.blamed = 1;
  });
  write_state(1, [](RankState& state) {
    state.outcome = Outcome::kFailed;
    state.message.set("the disk is full");
  });
  write_state(2, [](RankState&) {});  // Killed afterwards, by a launcher.
  EXPECT_THAT(status_of_job(folder_).text, StartsWith("coppice: rank 1 failed: the disk is full"));
}

TEST_F(Records, ABusErrorPointsToMappedFiles) {
  write_state(0, [](RankState& state) {
    state.outcome = Outcome::kCrashed;
    state.crash.set("SIGBUS (bad address 0x7f00)");
  });
  EXPECT_THAT(status_of_job(folder_).text,
              AllOf(HasSubstr("such as a pack"), Not(HasSubstr("asan"))));
}

TEST_F(Records, AStateFromBeforeTheOthersStartedIsLeftOut) {
  write_state(0, [](RankState& state) { state.outcome = Outcome::kFinished; });
  write_state(1, [&](RankState& state) {
    state.outcome = Outcome::kCrashed;
    state.started_at = now_ - 9000;
    state.alive_at = now_ - 5001;
  });
  EXPECT_EQ(status_of_job(folder_).kind, JobStatus::Kind::kFinished);
}

TEST_F(Records, OutOfMemoryNeedsTheCgroupsCountToHaveRisen) {
  write_state(1, [&](RankState& state) {
    state.memory.cgroup.set(folder_ + "/job");
    state.memory.cgroup_kills = 2;
  });
  const auto report = [&] {
    return explain_job(folder_, {.exits = {{.rank = 1, .signal = SIGKILL}}});
  };
  write("/job/memory.events", "low 0\nhigh 0\nmax 31\noom 3\noom_kill 2\n");
  EXPECT_THAT(report(), AllOf(HasSubstr("unconfirmed"), Not(HasSubstr("out of memory"))));
  write("/job/memory.events", "low 0\nhigh 0\nmax 31\noom 3\noom_kill 3\n");
  EXPECT_THAT(report(), StartsWith("rank 1 ran out of memory"));
}

TEST_F(Records, TheLimitIsTheLeastOnTheWayToTheRootCgroup) {
  write("/proc/self/cgroup", "0::/slurm/job/step\n");
  write("/sys/fs/cgroup/slurm/job/step/memory.max", "max\n");
  write("/sys/fs/cgroup/slurm/job/memory.max", "1048576\n");
  write("/sys/fs/cgroup/slurm/memory.max", "2097152\n");
  SharedLimit limit = find_shared_limit(folder_);
  EXPECT_EQ(limit.cgroup, folder_ + "/sys/fs/cgroup/slurm/job/step");
  EXPECT_EQ(limit.bytes, 1 << 20);

  // Version 1 in a container, which sees its cgroup as the root.
  write("/proc/self/cgroup", "4:memory:/docker/abc\n0::/\n");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "4194304\n");
  write("/sys/fs/cgroup/memory/memory.oom_control",
        "oom_kill_disable 0\nunder_oom 0\noom_kill 7\n");
  limit = find_shared_limit(folder_);
  EXPECT_EQ(limit.bytes, 4 << 20);
  EXPECT_EQ(oom_kills_in(limit.cgroup), 7);

  EXPECT_FALSE(find_shared_limit(folder_ + "/absent").is_cgroups);
}

TEST_F(Records, TheKernelsLineMustBeAboutThisProcess) {
  write("/kmsg",
        "3,801,20000000,-;Out of memory: Killed process 77 (other) total-vm:9kB\n"
        "3,950,600000000,-;Out of memory: Killed process 775 (coppice) total-vm:9kB\n");
  const int64_t start = 500 * sysconf(_SC_CLK_TCK);
  EXPECT_EQ(oom_line_about({.pid = 775, .start_tick = start}, folder_ + "/kmsg"),
            "Out of memory: Killed process 775 (coppice)");
  EXPECT_EQ(oom_line_about({.pid = 77, .start_tick = start}, folder_ + "/kmsg"), "");
}

TEST(MemoryRecord, SpansALongRunInBoundedRoom) {
  MemoryRecord record;
  for (int64_t age = 0; age <= 10'000'000; age += 100) record.add({.age = age, .resident = age});
  const std::vector<MemorySample> outline = record.outline(5);
  ASSERT_GE(outline.size(), 4);
  EXPECT_EQ(outline.front().age, 0);
  EXPECT_EQ(outline.back().age, 10'000'000);
  for (size_t i = 1; i < outline.size(); ++i)
    EXPECT_LT(outline[i].age - outline[i - 1].age, 4'000'000);
}

}  // namespace
}  // namespace coppice::dist
