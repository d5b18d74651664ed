// `coppice launch` and --ranks, driven from a shell.

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <future>

#include "base/file.h"
#include "base/text.h"
#include "dist/rendezvous/socket.h"
#include "dist/system/limits.h"
#include "tests/support/program.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;
using ::testing::Not;

constexpr const char* kJob =
    "prune --model lenet300 --levels 1 --epochs 1 --train-limit 256 --eval-limit 32 --batch-size "
    "32";

class Launch : public ProgramTest {
 protected:
  // Scripts have `await CONDITION`, `is_gone PID`, and a free $PORT. Each rank runs `rank.sh`.
  Outcome script(const std::string& rank, const std::string& user) const {
    replace_file(path("tools.sh"), R"sh(
      await() { tries=0; until eval "$1"; do [ $((tries += 1)) -lt 3000 ] || exit 98; sleep 0.02; done; }
      is_gone() { ! grep -qs '^State:.[^Z]' /proc/$1/status; }
    )sh");
    replace_file(path("rank.sh"), ". ./tools.sh\n" + rank);
    return shell(fmt::format(". ./tools.sh; export COPPICE TMPDIR=$PWD; PORT={}\n{}",
                             local_endpoint(reservation_).port, user));
  }

  std::string undisturbed() const {
    succeed(fmt::format("{} --ranks 2 --out undisturbed", kJob));
    return checksums("undisturbed").at(1);
  }

 private:
  Descriptor reservation_ = reserve_port(Endpoint::parse(kLoopback, 0), Ledger());
};

TEST_F(Launch, SetsTorchrunsVariablesAndKeepsALogForEachRank) {
  const Outcome outcome = script(
      "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_RANK "
      "$TORCHELASTIC_RESTART_COUNT "
      "$TORCHELASTIC_MAX_RESTARTS $MASTER_ADDR $1; echo $MASTER_PORT $OMP_NUM_THREADS >&2",
      R"($COPPICE launch --nproc_per_node=2 --max-restarts 3 --master_port $PORT --log-dir logs \
           sh rank.sh --help > out 2> err; echo $PORT)");
  const std::string figures =
      fmt::format("{} {}\n", std::stoi(outcome.output), std::max(usable_cores() / 2, 1));
  EXPECT_THAT(content("out"), AllOf(HasSubstr("0 2 0 2 0 0 3 127.0.0.1 --help\n"),
                                    HasSubstr("1 2 1 2 0 0 3 127.0.0.1 --help\n")));
  EXPECT_EQ(content("err"), figures + figures);
  EXPECT_THAT(content("logs/rank-1.log"), AllOf(HasSubstr("rank 1 of 2"), HasSubstr("1 2 1 2"),
                                                HasSubstr(figures), Not(HasSubstr("0 2 0 2"))));
}

TEST_F(Launch, KeepsItsTemporaryLogsOnlyAfterAFailure) {
  EXPECT_EQ(
      script("echo well", "$COPPICE launch --standalone sh rank.sh; ls -d coppice-* 2> /dev/null")
          .output,
      "well\n");
  EXPECT_THAT(script("echo badly; exit 1",
                     "$COPPICE launch sh rank.sh > /dev/null; cat coppice-*/rank-0.log")
                  .output,
              AllOf(HasSubstr("/coppice-launch-"), HasSubstr("badly")));
}

TEST_F(Launch, RefusesBadFlags) {
  for (const auto& [flags, message] : std::map<std::string, std::string>{
           {"--nproc-per-nodes 2 true", "Did you mean --nproc-per-node?"},
           {"--nproc-per-node 0 true", "'0' is not a whole number from 1 to 1024"},
           {"--nnodes 4:2 true", "'2' is not a whole number from 4 to"},
           {"--nnodes 1:2 --standalone true", "means one machine"},
           {"--nnodes 2 --node-rank 2 true", "counted from 0 to 1"},
           {"--nnodes 2 --interface nothing0 true", "--interface nothing0"},
           {"-r 3 true", "both shown and kept in --log-dir"},
           {"--local_ranks_filter=0 true", "both shown and kept in --log-dir"},
           {"--role trainer true", "one role"},
           {"--local-addr 10.0.0.1 true", "--interface NAME"},
           {"-m train", "python -m MODULE"},
           {"--master-port", "needs a value"},
           {"--standalone --", "name a program"},
           {"train.py", "Put `python` before"}}) {
    const Outcome outcome = script("", "$COPPICE launch " + flags);
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_THAT(outcome.output, HasSubstr(message));
  }
  EXPECT_THAT(succeed("launch --help"), HasSubstr("--rdzv-endpoint"));
  EXPECT_EQ(succeed("launch --tee 3 -t 3 --start-method spawn echo shown"), "shown\n");
}

TEST_F(Launch, TakesTorchrunsVariablesForFlagsThatAreNotGiven) {
  const Outcome outcome = script("echo $RANK of $WORLD_SIZE", R"(
    export PET_NNODES=2 PET_NPROC_PER_NODE=2 PET_MASTER_ADDR=localhost PET_MASTER_PORT=$PORT
    PET_NODE_RANK=0 $COPPICE launch sh rank.sh > first &
    PET_NODE_RANK=1 $COPPICE launch --nproc-per-node 1 sh rank.sh && wait $! && sort first
    PET_NODE_RANK=1 PET_NPROC_PER_NODE=1 $COPPICE launch --standalone sh rank.sh
    PET_NNODES=1:2:3 $COPPICE launch true)");
  EXPECT_EQ(outcome.output,
            "2 of 3\n0 of 3\n1 of 3\n0 of 1\n"
            "coppice: PET_NNODES 1:2:3: give N or MIN:MAX.\n");
}

TEST_F(Launch, AsksWhetherItsCopiesAreOneJob) {
  const std::string task =
      "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 SLURM_NODEID=0 SLURM_LOCALID=0 "
      "SLURM_STEP_TASKS_PER_NODE=1,1 $COPPICE launch ";
  const Outcome refused = script("", task + "true");
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.output, AllOf(HasSubstr("--nnodes 2"), HasSubstr("--standalone")));
  EXPECT_EQ(script("", task + "--standalone true").status, 0);
}

// What these inherit from a step of several tasks does not make them its ranks.
TEST_F(Launch, TakesNeitherATypedCommandNorAJobScriptForATask) {
  Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  ASSERT_EQ(unlockpt(terminal.get()), 0);
  replace_file(path("slurm_script"), "SLURM_TASK_PID=$$ $COPPICE launch true; exit $?");
  const Outcome outcome = script("", fmt::format("{}{}{}", R"sh(
    export SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 SLURM_PROCID=0 SLURM_NODEID=0
    export SLURM_LOCALID=0 SLURM_PTY_PORT=40000 TERMINAL=)sh",
                                                 ptsname(terminal.get()), R"sh(
    setsid -wc sh -mc '$COPPICE launch true; exit $?' <> $TERMINAL 2>&0; echo typed $?
    setsid -wc $COPPICE launch true <> $TERMINAL 2>&0; echo task with the terminal $?
    setsid -w $COPPICE launch true 2> /dev/null; echo task of a later step $?
    setsid -w sh ./slurm_script; echo job script $?)sh"));
  EXPECT_EQ(outcome.output,
            "typed 0\ntask with the terminal 2\ntask of a later step 2\njob script 0\n");
}

TEST_F(Launch, GivesEachJobOnSeveralNodesASecretOfItsOwn) {
  const Outcome outcome = script("echo $COPPICE_JOB_TOKEN", R"(
    node="$COPPICE launch --nnodes 2 --rdzv-endpoint localhost:$PORT --rdzv-id same sh rank.sh"
    for job in 1 2; do $node > a$job & $node > b$job; wait; cmp a$job b$job; done
    cmp -s a1 a2 || echo different)");
  EXPECT_EQ(outcome.output, "different\n");
}

TEST_F(Launch, RunsOneJobUnderMpichsVariables) {
  const Outcome outcome = script(fmt::format("exec $COPPICE {} --out run", kJob), R"(
    export PMI_SIZE=2 MPI_LOCALNRANKS=2 COPPICE_PORT=$PORT
    PMI_RANK=0 MPI_LOCALRANKID=0 sh rank.sh &
    PMI_RANK=1 MPI_LOCALRANKID=1 sh rank.sh && wait $!)");
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_EQ(checksums("run").at(1), undisturbed());
}

TEST_F(Launch, ResumesIfAnyNodeHasCountedARestart) {
  const Outcome outcome = script(fmt::format("exec $COPPICE {}", kJob), R"(
    export WORLD_SIZE=2 GROUP_WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=$PORT
    node() { RANK=$1 GROUP_RANK=$1 TORCHELASTIC_RUN_ID=job TORCHELASTIC_RESTART_COUNT=$2 sh rank.sh; }
    for counts in 00 01 10; do
      node 0 ${counts%?} & node 1 ${counts#?} && wait $! || exit
    done
    echo folders $(ls runs | wc -l))");
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, HasSubstr("folders 1"));
  EXPECT_EQ(occurrences(outcome.output, "level 0 epoch 1/1"), 1) << outcome.output;
}

TEST_F(Launch, ResumesEachRunOfARequeuedSlurmJob) {
  const Outcome outcome = script(
      fmt::format(
          "for flag in --seed=1 --seed=2 --out=named; do $COPPICE {} --ranks 1 $flag || exit; done",
          kJob),
      R"(export SLURM_JOB_ID=12; sh rank.sh && SLURM_RESTART_COUNT=1 sh rank.sh || exit
         echo folders $(ls runs | wc -l))");
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, HasSubstr("folders 2"));
  EXPECT_EQ(occurrences(outcome.output, "level 0 epoch 1/1"), 3) << outcome.output;
}

TEST_F(Launch, NamesAPortInUse) {
  const Descriptor other_program = listen_at(Endpoint::parse(kLoopback, 0), Ledger());
  const Endpoint place = local_endpoint(other_program);
  for (const char* nodes : {"", "--nnodes 2 --node-rank 0"}) {
    EXPECT_THAT(
        script("", fmt::format("$COPPICE launch {} --master-port {} true", nodes, place.port))
            .output,
        HasSubstr(fmt::format("{}: the port is in use", place)));
  }
}

TEST_F(Launch, PassesOnEachStopSignalAndWaits) {
  for (const auto& [name, number] : std::map<std::string, int>{
           {"INT", SIGINT}, {"TERM", SIGTERM}, {"USR1", SIGUSR1}, {"USR2", SIGUSR2}}) {
    // Rank 1 takes longer than a failed job's ranks are given.
    const Outcome outcome = script(
        fmt::format(
            "trap 'sleep $((RANK * {})); echo saved; exit {}' {}; touch ready$RANK; await false",
            number == SIGTERM ? 2 : 0, 128 + number, name),
        fmt::format("rm -f ready*; $COPPICE launch --nproc-per-node 2 --max-restarts 1 sh rank.sh "
                    "&\nawait '[ -e ready0 -a -e ready1 ]'; kill -{} $!; wait $!",
                    name));
    EXPECT_EQ(outcome.status, 128 + number);
    EXPECT_EQ(occurrences(outcome.output, "saved"), 2) << outcome.output;
    EXPECT_THAT(outcome.output,
                AllOf(HasSubstr("stopped by SIG" + name), Not(HasSubstr("restart"))));
  }
}

TEST_F(Launch, WaitsForAProgramWhoseWrapperTheSignalKilled) {
  const Outcome outcome = script(
      R"(sh -c 'trap "sleep 1; echo saved; exit" TERM; touch ready; while :; do sleep 0.02; done'; true)",
      "$COPPICE launch sh rank.sh & await '[ -e ready ]'; kill $!; wait $!");
  EXPECT_EQ(outcome.status, 128 + SIGTERM);
  EXPECT_THAT(outcome.output, HasSubstr("saved"));
}

TEST_F(Launch, StopsAtOnceAtASecondInterrupt) {
  const Outcome outcome = script("trap 'touch asked' INT; trap '' TERM; touch ready; await false",
                                 R"($COPPICE launch sh rank.sh & await '[ -e ready ]'
                                    kill -INT $!; await '[ -e asked ]'; sleep 0.5; is_gone $! && exit 97
                                    kill -INT $!; wait $!)");
  EXPECT_EQ(outcome.status, 128 + SIGINT);
}

TEST_F(Launch, LeavesNoChildOfARankBehind) {
  for (const char* victim : {"$!", "$(cat rank1)"}) {
    const Outcome outcome =
        script("trap '' TERM; echo $$ > rank$RANK; sleep 200 & echo $! > child$RANK; wait",
               fmt::format("rm -f child*; $COPPICE launch --nproc-per-node 2 sh rank.sh &\nawait "
                           "'[ -s child0 -a -s child1 ]'; kill -KILL {}\nfor pid in $(cat rank0 "
                           "rank1 child0 child1); do await \"is_gone $pid\"; done; wait $!",
                           victim));
    EXPECT_EQ(outcome.status, 128 + SIGKILL) << outcome.output;
  }
}

TEST_F(Launch, RestartsAfterAFailureButNotAfterBadInput) {
  const auto with_status = [this](int status, int restarts) {
    return script(
        fmt::format("[ $RANK = 0 ] && exit; echo try $TORCHELASTIC_RESTART_COUNT; [ "
                    "$TORCHELASTIC_RESTART_COUNT = 2 ] || exit {}",
                    status),
        fmt::format("$COPPICE launch --nproc-per-node 2 --max_restarts {} sh rank.sh", restarts));
  };
  for (const auto& [status, restarts, expected, tries] :
       {std::array{1, 5, 0, 3}, {1, 1, 1, 2}, {2, 5, 2, 1}, {143, 5, 143, 1}}) {
    const Outcome outcome = with_status(status, restarts);
    EXPECT_EQ(outcome.status, expected) << outcome.output;
    EXPECT_EQ(occurrences(outcome.output, "try "), tries) << outcome.output;
  }
}

TEST_F(Launch, IsNotHeldUpByAPipeThatNobodyReads) {
  const Outcome outcome =
      script("seq 1500000; touch done",
             R"($COPPICE launch --log-dir logs sh rank.sh | { await '[ -e done ]'; cat > out; }
                                    grep -c . logs/rank-0.log; head -n 1 out)");
  EXPECT_THAT(outcome.output, HasSubstr("1500001\n1\n"));
  EXPECT_THAT(content("out"), HasSubstr("of output were dropped"));
}

TEST_F(Launch, TrainsOnWithTheSameBitsOnceItsTerminalCloses) {
  const std::string expected = undisturbed();
  for (const char* start : {"trap \"\" HUP;", ""}) {
    Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    ASSERT_EQ(unlockpt(terminal.get()), 0);
    const std::string name = ptsname(terminal.get());
    const Descriptor held_open(open(name.c_str(), O_RDWR | O_NOCTTY | O_CLOEXEC));
    auto job = std::async(std::launch::async, [&] {
      return script(
          fmt::format("[ -t 1 ] && echo ready; await '[ -e closed ]'; exec $COPPICE {} --out run",
                      kJob),
          fmt::format("rm -rf run closed; setsid -w sh -c '{} exec $COPPICE launch "
                      "--nproc-per-node 2 sh rank.sh <> {} >&0 2>&0'",
                      start, name));
    });
    pollfd ready{terminal.get(), POLLIN};
    EXPECT_TRUE(wait_for_any({&ready, 1}, Clock::now() + std::chrono::minutes(1)));
    terminal = {};  // The system sends SIGHUP, and every write fails with EIO.
    replace_file(path("closed"), "");
    ASSERT_EQ(job.get().status, 0);
    EXPECT_EQ(checksums("run").at(1), expected);
  }
}

TEST_F(Launch, FallsBackToTcpWithoutSharedMemory) {
  const std::string job =
      "ulimit -f 4000; $COPPICE bench step --model lenet300 --steps 1 --warmup 0 --ranks 3";
  const Outcome fallen_back = script("", job);
  EXPECT_EQ(fallen_back.status, 0) << fallen_back.output;
  EXPECT_THAT(fallen_back.output, HasSubstr("using TCP in place of shared memory"));
  const Outcome refused = script("", job + " --transport shm");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.output, AllOf(HasSubstr("cannot create 9"), HasSubstr("allows only"),
                                    HasSubstr("--transport tcp")));
}

TEST_F(Launch, RunsAJobOnTwoNodesWithTheSameBits) {
  const Outcome outcome = script(fmt::format("exec $COPPICE {} --out run", kJob), R"(
    node="$COPPICE launch --nnodes 2 --rdzv-endpoint localhost:$PORT --rdzv-id"
    $node ours --node-rank 0 sh rank.sh & first=$!
    $node theirs --node-rank 1 sh rank.sh && exit 97
    $node ours sh rank.sh && wait $first)");
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, HasSubstr("belongs to another job"));
  EXPECT_EQ(checksums("run").at(1), undisturbed());
}

TEST_F(Launch, RestartsAndStopsAllNodesTogether) {
  const Outcome outcome = script(R"(
    [ $RANK$TORCHELASTIC_RESTART_COUNT = 20 ] && exit 1
    trap 'exit 138' USR1; touch ready-$TORCHELASTIC_RESTART_COUNT-$RANK-of-$WORLD_SIZE; await false)",
                                 R"(
    node="$COPPICE launch --nnodes 2 --max-restarts 2 --master-port $PORT"
    $node --nproc-per-node 2 sh rank.sh > first 2>&1 & first=$!
    $node --nproc-per-node 1 sh rank.sh > second 2>&1 & second=$!
    await '[ -e ready-1-0-of-3 -a -e ready-1-1-of-3 -a -e ready-1-2-of-3 ]'
    kill -USR1 $second; wait $first; echo $?; wait $second; echo $?)");
  EXPECT_EQ(outcome.output, "138\n138\n");
  for (const char* node : {"first", "second"}) {
    EXPECT_THAT(content(node), AllOf(HasSubstr("rank 2"), HasSubstr("restart 1 of 2"),
                                     HasSubstr("stopped by SIGUSR1"), Not(HasSubstr("restart 2"))));
  }
}

TEST_F(Launch, EndsWhenAnotherNodesLauncherIsKilled) {
  const Outcome outcome = script("touch ready$RANK; await false", R"(
    node="$COPPICE launch --nnodes 2 --master-port $PORT --node-rank"
    $node 0 sh rank.sh & first=$!
    $node 1 sh rank.sh & await '[ -e ready0 -a -e ready1 ]'; kill -KILL $!; wait $first)");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr("the launcher of node 1 has gone"));
}

TEST_F(Launch, ResumesARunByItselfAndStopsItWhoeverIsSignalled) {
  const std::string job =
      "$COPPICE train --model lenet300 --epochs 100000 --train-limit 64 --eval-limit 8 --ranks 2 "
      "--max-restarts 1 --out run";
  for (const char* victims : {"-USR1 $!", "-USR2 $(ranks | cut -d' ' -f2)", "-INT $! $(ranks)"}) {
    const Outcome outcome = script("", fmt::format("rm -rf run; {}{}{}; wait $!", job, R"sh( > out &
      ranks() { cat /proc/$!/task/*/children; }
      await 'grep -qs "epoch 1/" run/logs/rank-0.log'
      kill -KILL $(ranks | cut -d' ' -f2)
      await 'sed -n "/attempt 2/,\$p" run/logs/rank-0.log | grep -q "top-1"'
      kill )sh",
                                                   victims));
    EXPECT_THAT(outcome.status, ::testing::AnyOf(128 + SIGUSR1, 128 + SIGUSR2, 128 + SIGINT))
        << outcome.output;
    EXPECT_THAT(outcome.output, AllOf(HasSubstr("restart 1 of 1"), HasSubstr("stopped by")));
    EXPECT_EQ(occurrences(content("out"), "--resume"), 1) << victims;
  }
}

TEST_F(Launch, RefusesARankCountThatTheLauncherContradicts) {
  const Outcome outcome = script("", "RANK=0 WORLD_SIZE=1 $COPPICE train --ranks 3");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.output, HasSubstr("--ranks 3: WORLD_SIZE"));
}

}  // namespace
}  // namespace coppice::dist
