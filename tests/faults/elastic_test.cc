// `launch --nnodes MIN:MAX`, with all nodes on loopback. tools/elastic_check.py cuts links too.

#include <algorithm>
#include <csignal>
#include <deque>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "dist/rendezvous/socket.h"
#include "tests/faults/harness.h"

namespace coppice::test {
namespace {

using ::testing::IsEmpty;
using ::testing::Not;

constexpr const char* kSharded = "prune --shards 3 --workers 0 --out run";
// On three ranks, the last reads two images for each of the first two steps.
constexpr const char* kHoldInThirdStep = "HOLD_TRAIN=5";

class Elastic : public FaultTest {
 protected:
  // Node N writes to output-N, and has tmp/N for its temporary files. The job's first node is the
  // one with `--node-rank 0`. Unless `flags` say otherwise, the job begins only with all its nodes.
  void add_node(const std::string& flags, const std::string& command,
                const std::string& variables = "") {
    nodes_.emplace_back(fmt::format(
        "cd '{0}' && mkdir tmp/{1} && COPPICE='{2}' && TMPDIR=$PWD/tmp/{1} {3} exec $COPPICE "
        "launch --rdzv-endpoint localhost:{4} --rdzv-conf last_call_timeout=600 {5} -- {6} "
        ">output-{1} 2>&1",
        path(""), nodes_.size(), std::filesystem::absolute("tests/faults/tiny_job"), variables,
        dist::local_endpoint(port_).port, flags, command));
  }
  void add_nodes(int count, const std::string& flags, const std::string& arguments,
                 const std::string& variables = kHoldInThirdStep) {
    for (int i = 0; i < count; ++i) {
      add_node(fmt::format("{} --node-rank {}", flags, std::min<size_t>(nodes_.size(), 1)),
               "$COPPICE " + arguments, variables);
    }
  }

  std::string output(int node) const {
    const std::string name = fmt::format("output-{}", node);
    return is_there(path(name)) ? content(name) : "";
  }
  void await_output(int node, const std::string& text) const {
    wait_until([&] { return output(node).find(text) != std::string::npos; }, text);
  }
  // The one that runs the last rank.
  int held_node() const {
    const pid_t rank = held_rank();
    const auto has_it = [&](const Job& node) { return std::ranges::count(node.ranks(), rank) > 0; };
    return static_cast<int>(std::ranges::find_if(nodes_, has_it) - nodes_.begin());
  }
  void expect_exit(int node, int status) { EXPECT_EQ(nodes_[node].wait(), status) << output(node); }
  void expect_undisturbed_results() {
    succeed("prune --shards 3 --ranks 1 --out undisturbed");
    EXPECT_EQ(results("run"), results("undisturbed"));
  }

  const Descriptor port_ = dist::reserve_port(dist::Endpoint::parse(dist::kLoopback, 0), Ledger());
  std::deque<Job> nodes_;
};

TEST_F(Elastic, GoesOnWithoutALostNodeFromItsLastStep) {
  add_nodes(3, "--nnodes 2:3", kSharded);
  const int lost = held_node();
  kill(nodes_[lost].pid(), SIGKILL);
  for (const int node : {0, 3 - lost}) {
    expect_exit(node, 0);
    EXPECT_THAT(output(node), AllOf(HasSubstr("the launcher of node 2 has gone. The job regroups."),
                                    HasSubstr("of 2, and the world size is 2.")));
    EXPECT_THAT(files(fmt::format("tmp/{}", node)), IsEmpty());
  }
  // No checkpoint was due before the end of the epoch, and the survivors were in mid-step.
  EXPECT_THAT(output(0),
              AllOf(HasSubstr("in level 0 epoch 1/2 at step 2"), Not(HasSubstr("warn"))));
  expect_undisturbed_results();
  EXPECT_THAT(files("run/logs"), ElementsAre("rank-0.state", "run.log"));
  EXPECT_THAT(succeed("status run"), HasSubstr("Finished"));
}

TEST_F(Elastic, TakesInANodeAndFindsTheRunWithoutOut) {
  add_nodes(1, "--nnodes 1:2 --rdzv-conf last_call_timeout=1", "prune --shards 3 --workers 0");
  held_rank();
  add_nodes(1, "--nnodes 1:2", "prune --shards 3 --workers 0");
  expect_exit(0, 0);
  expect_exit(1, 0);
  EXPECT_THAT(output(0), AllOf(HasSubstr("another node has come."), HasSubstr("Resuming from"),
                               HasSubstr("--ranks from 1 to 2")));
  std::filesystem::rename(*std::filesystem::directory_iterator(path("runs")), path("run"));
  EXPECT_THAT(files("runs"), IsEmpty());
  expect_undisturbed_results();
}

TEST_F(Elastic, WithoutShardsKeepsTheBatchAndSaysThatTheBitsDiffer) {
  add_nodes(3, "--nnodes 2:3", "prune --workers 0 --out run");
  kill(nodes_[held_node()].pid(), SIGKILL);
  expect_exit(0, 0);
  EXPECT_THAT(content("run/logs/run.log"),
              AllOf(HasSubstr("from 3 to 2. The batch stays 8, but the bits will differ"),
                    HasSubstr("batch 8 (4 a rank)"), Not(HasSubstr("no effect on the bits"))));
}

TEST_F(Elastic, Zero1KeepsItsBitsWithoutALostNodesPartOfTheOptimiser) {
  add_nodes(3, "--nnodes 2:3", kSharded + std::string(" --parallel zero1"));
  kill(nodes_[held_node()].pid(), SIGKILL);
  expect_exit(0, 0);
  EXPECT_THAT(output(0), HasSubstr("the world size is 2."));
  expect_undisturbed_results();
}

class ElasticMethod : public Elastic, public ::testing::WithParamInterface<const char*> {};

INSTANTIATE_TEST_SUITE_P(All, ElasticMethod,
                         ::testing::Values("--compress powersgd", "--compress topk",
                                           "--local-steps 3"));

// The hold comes after the first epoch's checkpoint, which has three ranks' state.
TEST_P(ElasticMethod, GoesOnFromTheStateOfMoreRanks) {
  add_nodes(3, "--nnodes 2:3",
            fmt::format("prune --model wide --workers 0 --out run {}", GetParam()), "HOLD_TRAIN=9");
  kill(nodes_[held_node()].pid(), SIGKILL);
  expect_exit(0, 0);
  EXPECT_THAT(output(0), AllOf(HasSubstr("Resuming from"), HasSubstr("from 3 to 2. The batch")));
  EXPECT_THAT(succeed("status run"), HasSubstr("Finished"));
}

TEST_F(Elastic, ANodeThatIsAskedToStopLeavesAndTheRestGoOn) {
  add_nodes(3, "--nnodes 2:3", kSharded);
  const int leaving = held_node();
  kill(nodes_[leaving].pid(), SIGTERM);
  expect_exit(leaving, 128 + SIGTERM);
  expect_exit(0, 0);
  expect_exit(3 - leaving, 0);
  EXPECT_THAT(output(0), HasSubstr("node 2 is asked to stop, and leaves."));
  expect_undisturbed_results();
}

TEST_F(Elastic, StoppingTheFirstNodeStopsTheJob) {
  add_nodes(3, "--nnodes 2:3", kSharded);
  held_rank();
  kill(nodes_[0].pid(), SIGUSR1);
  for (const int node : {0, 1, 2}) expect_exit(node, 128 + SIGUSR1);
  EXPECT_THAT(output(0), HasSubstr("with a checkpoint"));
}

TEST_F(Elastic, WaitsForTheFirstNodeToComeBack) {
  add_nodes(3, "--nnodes 2:3", kSharded, "HOLD_TRAIN=10");
  held_rank();
  kill(nodes_[0].pid(), SIGKILL);
  await_output(1, "waiting up to 900 s for the first node");
  add_node("--nnodes 2:3 --node-rank 0", fmt::format("$COPPICE {}", kSharded));
  for (const int node : {1, 2, 3}) expect_exit(node, 0);
  EXPECT_THAT(output(3), HasSubstr("Resuming from"));
  expect_undisturbed_results();
}

TEST_F(Elastic, GivesUpOnTheFirstNode) {
  add_nodes(2, "--nnodes 1:2 --rdzv-conf timeout=5", kSharded);
  held_rank();
  kill(nodes_[0].pid(), SIGKILL);
  expect_exit(1, 1);
  EXPECT_THAT(output(1), AllOf(HasSubstr("the first node has not answered at localhost:"),
                               HasSubstr("no other takes its place")));
}

TEST_F(Elastic, GivesUpBelowTheMinimumAndTellsTheOthers) {
  add_nodes(3, "--nnodes 3:4 --rdzv-conf timeout=5,last_call_timeout=1",
            "prune --shards 4 --workers 0 --out run");
  const int lost = held_node();
  kill(nodes_[lost].pid(), SIGKILL);
  expect_exit(0, 1);
  expect_exit(3 - lost, 1);
  EXPECT_THAT(output(0), HasSubstr("has 2 of the 3 nodes that it needs at least, after 5 s."));
  EXPECT_THAT(output(3 - lost), HasSubstr("the job has ended with exit status 1"));
  EXPECT_THAT(succeed("prune --resume run"), HasSubstr("Resuming from"));
}

TEST_F(Elastic, ASpareNodeTakesALostOnesPlace) {
  add_nodes(2, "--nnodes 1:2", kSharded);
  held_rank();
  add_nodes(1, "--nnodes 1:2", kSharded);
  await_output(2, "this is a spare");
  kill(nodes_[1].pid(), SIGKILL);
  expect_exit(0, 0);
  expect_exit(2, 0);
  EXPECT_THAT(output(0), Not(HasSubstr("another node has come")));
  EXPECT_THAT(output(2), HasSubstr("this is node 1 of 2"));
  expect_undisturbed_results();
}

TEST_F(Elastic, OnlyFailuresUseUpRestarts) {
  // The first attempt ends by the loss of a node, and every later one by a failure.
  const std::string program =
      "sh -c 'echo attempt $TORCHELASTIC_RESTART_COUNT; [ $WORLD_SIZE = 2 ] && exec sleep 600'";
  add_node("--nnodes 1:2 --node-rank 0 --max-restarts 1", program);
  add_node("--nnodes 1:2 --node-rank 1 --max-restarts 1", program);
  await_output(1, "attempt 0");
  kill(nodes_[1].pid(), SIGKILL);
  expect_exit(0, 1);
  EXPECT_THAT(output(0), AllOf(HasSubstr("restart 1 of 1"), HasSubstr("attempt 2"),
                               Not(HasSubstr("attempt 3"))));
}

TEST_F(Elastic, RestartsAProgramThatExitsWithZeroWhenItIsStopped) {
  const std::string program =
      "sh -c 'trap \"exit 0\" TERM; echo size $WORLD_SIZE; while [ $WORLD_SIZE = 1 ]; do sleep "
      "0.1; done'";
  add_node("--nnodes 1:2 --node-rank 0 --rdzv-conf last_call_timeout=1", program);
  await_output(0, "size 1");
  add_node("--nnodes 1:2 --node-rank 1", program);
  for (const int node : {0, 1}) {
    expect_exit(node, 0);
    EXPECT_THAT(output(node), HasSubstr("size 2"));
  }
}

TEST_F(Elastic, GoesOnWithoutAFrozenLauncherOnceTheRanksGiveUp) {
  const std::string program =
      "sh -c 'echo running; [ $WORLD_SIZE = 1 ] && exit; until [ -e go ]; do sleep 0.1; done; "
      "exit 1'";
  add_node("--nnodes 1:2 --node-rank 0", program, "COPPICE_LINK_TIMEOUT=5");
  add_node("--nnodes 1:2 --node-rank 1", program);
  await_output(1, "running");
  kill(nodes_[1].pid(), SIGSTOP);
  replace_file(path("go"), "");
  expect_exit(0, 0);
  EXPECT_THAT(output(0), HasSubstr("the launcher of node 1 is silent"));
}

TEST_F(Elastic, RefusesAtOnceWhatWouldFailAtAnotherSize) {
  for (const auto& [arguments, message] :
       {std::pair{"prune --shards 1", "2 nodes may have 2 ranks, and each needs a shard"},
        {"prune --batch-size-per-rank 4", "the batch would change with the nodes"},
        {"prune --ranks 2", "an elastic job's size changes"}}) {
    const auto first = static_cast<int>(nodes_.size());
    for (const char* node : {"0", "1"}) {
      add_node(fmt::format("--nnodes 1:2 --node-rank {}", node),
               fmt::format("$COPPICE {}", arguments));
    }
    expect_exit(first, 2);
    expect_exit(first + 1, 2);
    EXPECT_THAT(output(first), HasSubstr(message));
  }
}

TEST_F(Elastic, ChecksTheShardsEvenIfTheNodesRegroupBeforeTheRunBegins) {
  add_node("--nnodes 1:3 --node-rank 0 --rdzv-conf last_call_timeout=1",
           "env TORCHELASTIC_RESTART_COUNT=1 $COPPICE prune --shards 2 --out run");
  expect_exit(0, 2);
  EXPECT_THAT(output(0), HasSubstr("3 nodes may have 3 ranks, and each needs a shard"));
}

TEST_F(Elastic, TurnsAwayANodeOfAnotherJob) {
  add_node("--nnodes 2:3 --node-rank 0", "true");
  add_node("--nnodes 2:3 --node-rank 1 --rdzv-id other", "true");
  add_node("--nnodes 2:4 --node-rank 1", "true");
  for (const int node : {1, 2}) {
    expect_exit(node, 2);
    EXPECT_THAT(output(node), HasSubstr("is not this job's first node"));
  }
  EXPECT_FALSE(nodes_[0].has_ended());
}

}  // namespace
}  // namespace coppice::test
