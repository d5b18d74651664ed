// Errors, crashes, kills and disagreements, each provoked in a real job.

#include "base/file.h"
#include "base/text.h"
#include "tests/apps/postmortem/faulty_job.h"

namespace coppice::test {
namespace {

class Crash : public FaultyJob {
 protected:
  void SetUp() override { SKIP_UNDER_A_SANITIZER("the sanitizer handles crashes"); }

  static std::string crashing_line() {
    const std::string name = "tests/apps/postmortem/faulty_app.cc";
    const std::string source = read_file(name, 1 << 20);
    const std::string before = source.substr(0, source.find("// The line that crashes."));
    return fmt::format("write_through at {}:{}\n", name, occurrences(before, "\n") + 1);
  }
};

TEST_F(Crash, InTheMainThreadGivesFunctionsLinesAndPlace) {
  const std::string report = report_of(command("crash", 3), 139);
  EXPECT_THAT(report, StartsWith("coppice: rank 2 crashed with SIGSEGV (bad address 0x10).\n"));
  EXPECT_THAT(report, HasSubstr("Where: level 0, epoch 1, step 3, in the forward pass"));
  EXPECT_THAT(report, HasSubstr("Stack of the main thread:\n    " + crashing_line() +
                                "    coppice::use_bad_pointer at "));
  EXPECT_THAT(report, ContainsRegex("FaultyModel::forward at .*Trainer::train_epoch at apps/"));
  EXPECT_THAT(report, ContainsRegex("last collectives:.*all_reduce of fp32"));
  // One of the others may hear of it from the other, before it misses rank 2 itself.
  EXPECT_THAT(report, ContainsRegex("ranks? 0[^\n]*step 3"));
  EXPECT_THAT(report, ContainsRegex("step 3[^\n]*lost rank 2 in collective"));
}

TEST_F(Crash, InALoaderThreadGivesThatThreadsStack) {
  EXPECT_THAT(report_of(command("loader-crash", 2), 139),
              AllOf(HasSubstr("rank 1 crashed with SIGSEGV"), HasSubstr("Stack of thread \"loader"),
                    HasSubstr(crashing_line()), HasSubstr("FaultyImages::read at ")));
}

TEST_F(Crash, AStackOverflowIsNamedInAnyThread) {
  for (const char* fault : {"overflow", "loader-overflow", "thread-overflow"}) {
    EXPECT_THAT(report_of("rm -rf run; ulimit -s 2048; " + command(fault, 1), 139),
                AllOf(HasSubstr("rank 0 crashed with SIGSEGV (stack overflow)"),
                      HasSubstr("coppice::recurse at "), HasSubstr("more times, recursively")));
  }
}

TEST_F(Crash, AnUncaughtExceptionShowsWhereItWasThrown) {
  EXPECT_THAT(report_of(command("thread-throw", 2), 134),
              AllOf(HasSubstr("rank 1 crashed with an uncaught std::out_of_range (no such layer)"),
                    HasSubstr("coppice::throw_in_thread at ")));
}

TEST_F(Crash, WithNoRunFolderIsStillExplained) {
  const Outcome outcome = shell("ulimit -c 0; FAULT=crash \"$COPPICE\" bench step --image-size 2");
  EXPECT_EQ(outcome.status, 139) << outcome.output;
  EXPECT_THAT(outcome.output, HasSubstr(crashing_line()));
}

using Failure = FaultyJob;

TEST_F(Failure, AnErrorComesBeforeThoseThatItCauses) {
  const std::string report = report_of(command("throw", 3), 1);
  EXPECT_THAT(report, StartsWith("coppice: rank 2 failed: no such layer (std::out_of_range)\n"
                                 "  Where: level 0, epoch 1, step 3"));
}

TEST_F(Failure, ASilentExitIsNamed) {
  EXPECT_THAT(report_of(command("exit", 2), 1),
              StartsWith("coppice: rank 1 failed with exit status 3, and recorded no reason."));
}

TEST_F(Failure, SigkillIsNotCalledOutOfMemoryWithoutProof) {
  for (const int ranks : {1, 2}) {
    EXPECT_THAT(report_of("rm -rf run; " + command("kill", ranks), 137),
                AllOf(StartsWith(fmt::format("coppice: rank {} was killed by SIGKILL", ranks - 1)),
                      HasSubstr("unconfirmed"), Not(HasSubstr("out of memory")),
                      HasSubstr("step 3"), HasSubstr("Its memory, at most ")));
  }
}

TEST_F(Failure, DifferentModelsAreBothNamed) {
  EXPECT_THAT(
      report_of(command("other-model", 2), 1),
      AllOf(HasSubstr("Rank 0 has '1.weight fp32 [4, 4]', but rank 1 has '1.weight fp32 [5, 4]'"),
            HasSubstr("the same error")));
}

TEST_F(Failure, DifferentCollectivesAreBothNamed) {
  EXPECT_THAT(report_of(command("fewer-images", 2), 1),
              ContainsRegex("the ranks disagree: rank 0 began collective .*, but rank 1 began"));
}

TEST_F(Failure, DifferentOptionsAreBothNamed) {
  const Outcome outcome = shell(
      R"("$COPPICE" launch --nproc-per-node 2 --log-dir logs -- sh -c "exec '$COPPICE' train --out run --seed \$RANK")");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(occurrences(outcome.output, "Rank 0 has '--seed 0', but rank 1 has '--seed 1'"), 1)
      << outcome.output;
}

}  // namespace
}  // namespace coppice::test
