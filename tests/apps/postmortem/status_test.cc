// `status`, later attempts, and jobs that no launcher of ours watches.

#include "base/text.h"
#include "dist/rendezvous/socket.h"
#include "tests/apps/postmortem/faulty_job.h"

namespace coppice::test {
namespace {

class Status : public FaultyJob {
 protected:
  // Leaves a job in $job that has taken some steps.
  static std::string start_long_job() {
    return command("none", 2, "--epochs 100000") + R"sh( > out 2>&1 & job=$!
        until "$COPPICE" status run 2>&1 | grep -q 'a step in' || ! kill -0 $job; do sleep 0.1; done
        )sh";
  }

  // Three ranks, started as a foreign launcher does. Their exit statuses go to "ends".
  std::string without_launcher(const std::string& fault, const std::string& flags = "") const {
    return fmt::format(
        "for r in 0 1 2; do (RANK=$r WORLD_SIZE=3 MASTER_ADDR=127.0.0.1 MASTER_PORT={} {}; echo $? "
        ">> ends) & done; wait",
        dist::local_endpoint(port_).port, command(fault, 3, flags));
  }

 private:
  Descriptor port_ = dist::reserve_port(dist::Endpoint::parse("127.0.0.1", 0), Ledger());
};

TEST_F(Status, FollowsARunFromLiveToStopped) {
  const Outcome live = shell(start_long_job() + "\"$COPPICE\" status run; kill $job; wait $job");
  EXPECT_THAT(live.output, AllOf(StartsWith("Running for "), HasSubstr("level 0, epoch "),
                                 ContainsRegex("rank 1, pid [0-9]+ on [^\n]*iB")));
  EXPECT_THAT(succeed("status run"),
              AllOf(StartsWith("Stopped "), HasSubstr("SIGTERM"), HasSubstr("--resume")));
}

TEST_F(Status, SaysThatTheLauncherWasKilled) {
  const Outcome outcome = shell(start_long_job() + R"sh(kill -9 $job; wait $job 2> /dev/null
      while "$COPPICE" status run | grep -q Running; do sleep 0.1; done; "$COPPICE" status run)sh");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, ContainsRegex("the launcher .pid [0-9]+ on .* was killed"));
}

TEST_F(Status, AnEarlierAttemptIsNotTakenForThePresentOne) {
  report_of(command("kill", 3, "--shards 3"), 137);
  // Rank 2's state stays behind, and so does the report.
  EXPECT_THAT(
      shell(command("throw", 2, "--shards 3 --resume")).output,
      AllOf(HasSubstr("rank 1 failed"), Not(HasSubstr("rank 2")), Not(HasSubstr("SIGKILL"))));
  EXPECT_THAT(run("status run").output,
              AllOf(HasSubstr("rank 1 failed"), Not(HasSubstr("SIGKILL"))));
  ASSERT_EQ(shell(command("none", 2, "--shards 3 --resume")).status, 0);
  EXPECT_THAT(succeed("status run"),
              AllOf(StartsWith("Finished "), HasSubstr("1 level is finished")));
}

TEST_F(Status, RefusesWhatIsNoRun) {
  for (const char* arguments : {"status", "status absent", "status .", "status a b"}) {
    EXPECT_EQ(run(arguments).status, 2) << arguments;
  }
}

TEST_F(Status, LaunchReportsIntoTheRunFolder) {
  EXPECT_THAT(report_of("FAULT=kill FAULTY_RANK=1 \"$COPPICE\" launch --nproc-per-node 2 --log-dir "
                        "elsewhere -- \"$COPPICE\" train --out run",
                        137),
              StartsWith("coppice: rank 1 was killed by SIGKILL"));
}

TEST_F(Status, WithoutOurLauncherTheRanksReportAKillOnce) {
  EXPECT_THAT(report_of(without_launcher("kill"), 0),
              AllOf(StartsWith("coppice: rank 2 ended without a word, as it does on SIGKILL"),
                    HasSubstr("unconfirmed"), HasSubstr("step 3")));
}

TEST_F(Status, WithoutOurLauncherTheRanksReportAnErrorOnce) {
  EXPECT_THAT(report_of(without_launcher("throw"), 0),
              StartsWith("coppice: rank 2 failed: no such"));
}

TEST_F(Status, WithoutOurLauncherTheRanksReportACrashOnce) {
  SKIP_UNDER_A_SANITIZER("the sanitizer handles crashes");
  EXPECT_THAT(report_of(without_launcher("crash"), 0),
              AllOf(StartsWith("coppice: rank 2 crashed"), HasSubstr("use_bad_pointer at ")));
}

TEST_F(Status, WithoutOurLauncherAStuckRankIsReportedAndEnds) {
  EXPECT_THAT(report_of(without_launcher("hang", "--timeout 3"), 0),
              StartsWith("coppice: rank 2 is stuck"));
  EXPECT_EQ(occurrences(content("ends"), "\n"), 3);
}

}  // namespace
}  // namespace coppice::test
