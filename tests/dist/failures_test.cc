// Mismatches, lost peers, misuse, and what a group leaves behind.

#include <filesystem>
#include <fstream>
#include <latch>
#include <thread>

#include "base/text.h"
#include "dist/rendezvous/socket.h"
#include "dist/transport/host_transport.h"
#include "tensor/captured_step.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;
using namespace std::chrono_literals;

std::string peer_error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const PeerError& error) {
    return error.what();
  }
  return "(no error)";
}

Descriptor connect_to_job(const Membership& member) {
  return connect_to(Endpoint::parse(member.address, member.port), Clock::now() + 1min, Ledger());
}

int shared_mappings() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) {
    EXPECT_EQ(line.find("/dev/shm"), std::string::npos) << line;
    count += line.find("memfd:coppice") != std::string::npos;
  }
  return count;
}

int threads_named(const std::string& wanted) {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    count += name == wanted;
  }
  return count;
}

// A thread stays in /proc for a moment after it has been joined.
bool communication_threads_settle_at(int64_t count) {
  const Clock::time_point deadline = Clock::now() + 10s;
  while (threads_named("communication") != count) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

class Failures : public ::testing::TestWithParam<TransportKind> {
 protected:
  ProcessGroup::Options options() const { return {.transport = GetParam()}; }
};

INSTANTIATE_TEST_SUITE_P(, Failures,
                         ::testing::Values(TransportKind::kSharedMemory, TransportKind::kTcp));

TEST_P(Failures, MismatchedSizesAreNamedOnEveryRank) {
  const auto body = [](ProcessGroup& group) {
    group.barrier();
    const Tensor tensor = Tensor::full(group.runtime(), {group.rank() == 2 ? 998 : 1000}, 1);
    const std::string error = error_of([&] { group.all_reduce(tensor); });
    EXPECT_THAT(error, AllOf(HasSubstr("rank 0 began collective 2 (all_reduce of fp32 [1000])"),
                             HasSubstr("rank 2 began collective 2 (all_reduce of fp32 [998])")));
    EXPECT_EQ(tensor.to_vector<float>(), std::vector<float>(tensor.count(), 1));
    EXPECT_EQ(error_of([&] { group.barrier(); }), error);
  };
  run_ranks(3, body, options());
}

TEST_P(Failures, MismatchedKindsAreNamedOnBothRanks) {
  const auto body = [](ProcessGroup& group) {
    const Tensor tensor = Tensor::zeros(group.runtime(), {4});
    EXPECT_THAT(
        error_of([&] { group.rank() == 0 ? group.broadcast(tensor) : group.all_reduce(tensor); }),
        AllOf(HasSubstr("rank 0 began collective 1 (broadcast of fp32 [4] from rank 0)"),
              HasSubstr("rank 1 began collective 1 (all_reduce of fp32 [4])")));
  };
  run_ranks(2, body, options());
}

TEST_P(Failures, RanksThatBothSendFirstAreNamedOnEveryRank) {
  const auto body = [](ProcessGroup& group) {
    const Tensor tensor = Tensor::zeros(group.runtime(), {4});
    EXPECT_THAT(error_of([&] {
                  group.rank() == 2 ? group.barrier() : group.send(tensor, 1 - group.rank());
                }),
                AllOf(HasSubstr("rank 0 began the transfer of fp32 [4] from rank 0 to rank 1"),
                      HasSubstr("rank 1 began the transfer of fp32 [4] from rank 1 to rank 0")));
  };
  run_ranks(3, body, options());
}

TEST_P(Failures, ATransferThatMeetsACollectiveOrAnotherShapeIsNamed) {
  for (const bool receives : {false, true}) {
    const auto body = [receives](ProcessGroup& group) {
      const Tensor tensor = Tensor::zeros(group.runtime(), {4 + group.rank()});
      EXPECT_THAT(error_of([&] { group.send(tensor, group.rank()); }), HasSubstr("has no peer"));
      const auto call = [&] {
        if (group.rank() == 0) return group.send(tensor, 1);
        receives ? group.receive(tensor, 0) : group.barrier();
      };
      EXPECT_THAT(error_of(call), AllOf(HasSubstr("rank 0 began the transfer of fp32 [4]"),
                                        HasSubstr(receives ? "fp32 [5]" : "(barrier)")));
    };
    run_ranks(2, body, options());
  }
}

TEST_P(Failures, EveryRankNamesThePeerThatLeft) {
  const auto body = [](ProcessGroup& group) {
    if (group.rank() == 2) return;
    const Tensor tensor = Tensor::zeros(group.runtime(), {100});
    EXPECT_THAT(peer_error_of([&] { group.all_reduce(tensor); }),
                HasSubstr("rank 2 has died or left"));
  };
  run_ranks(4, body, options());
}

TEST(ProcessGroup, NoticesADeathWhileItWaitsForAThirdRank) {
  std::latch noticed(1);
  run_members(Membership::new_job(3), [&](Runtime& runtime, const Membership& member) {
    ProcessGroup group(runtime, member);
    if (member.rank == 1) return noticed.wait();
    const Tensor tensor = Tensor::zeros(runtime, {100});
    Work work = group.start_all_reduce(tensor);
    if (member.rank == 2) return std::this_thread::sleep_for(100ms);  // Time to announce it.
    EXPECT_THAT(peer_error_of([&] { work.wait(); }), HasSubstr("rank 2 has died or left"));
    noticed.count_down();
  });
}

TEST(ProcessGroup, NamesASilentPeerAfterTheTimeout) {
  std::latch timed_out(1);
  const auto body = [&timed_out](ProcessGroup& group) {
    if (group.rank() == 1) return timed_out.wait();
    EXPECT_THAT(error_of([&] { group.barrier(); }),
                HasSubstr("rank 0 waited 2 s for rank 1 in collective 1 (barrier)"));
    timed_out.count_down();
  };
  run_ranks(2, body, {.timeout = 2s});
}

TEST_P(Failures, ASlowPeerIsWaitedFor) {
  const auto body = [](ProcessGroup& group) {
    if (group.rank() == 1) std::this_thread::sleep_for(300ms);  // Several checks for dead peers.
    const Tensor tensor = Tensor::full(group.runtime(), {}, 2);
    group.all_reduce(tensor);
    EXPECT_EQ(tensor.item(), 4);
  };
  run_ranks(2, body, options());
}

TEST_P(Failures, TheDestructorCancelsABlockedCollective) {
  std::latch destroyed(1);
  run_members(Membership::new_job(2), [&](Runtime& runtime, const Membership& member) {
    Work work;
    {
      ProcessGroup group(runtime, member, options());
      if (member.rank == 1) return destroyed.wait();
      work = group.start_all_reduce(Tensor::zeros(runtime, {1000}));
    }
    destroyed.count_down();
    EXPECT_THAT(error_of([&] { work.wait(); }), HasSubstr("its ProcessGroup is closed"));
  });
}

// Below the group, where a peer can be made to stop between announcing a collective and ending it.
TEST_P(Failures, ATransferEndsWhenItsPeerLeavesOrStallsOrItIsCancelled) {
  enum Fault { kLeaves, kStalls, kCancelled };
  const std::array expected = {"rank 1 has died or left", "rank 0 waited 1 s for rank 1",
                               "was cancelled"};
  for (const Fault fault : {kLeaves, kStalls, kCancelled}) {
    for (const bool sends : {false, true}) {
      if (fault == kStalls && sends) continue;  // Each stall takes a second.
      std::latch ended(1);
      run_members(Membership::new_job(2), [&](Runtime& runtime, const Membership& member) {
        std::vector<Mesh> meshes = rendezvous(member, 2, 1min, runtime.ledger()).meshes;
        ControlChannel control(member.rank, std::move(meshes[0]), fault == kStalls ? 1s : 60s);
        control.gather("");
        const std::unique_ptr<Transport> transport =
            GetParam() == TransportKind::kTcp
                ? make_tcp_transport(control, std::move(meshes[1]))
                : make_shared_memory_transport(control, runtime.ledger());
        if (member.rank == 1) return fault == kLeaves ? void() : ended.wait();

        const Tensor whole = Tensor::empty(runtime, {16'000'000});  // More than sockets buffer.
        const Tensor none = whole.slice(0, 0, 0);
        Stream& stream = runtime.stream(StreamRole::kCommunication);
        transport->send_receive(stream, sends ? whole : none, 1, sends ? none : whole, 1);
        if (fault == kCancelled) control.cancel();
        EXPECT_THAT(error_of([&] { stream.synchronize(); }), HasSubstr(expected[fault]));
        ended.count_down();
      });
    }
  }
}

TEST_P(Failures, TheLedgerMatchesProcAndNothingIsLeft) {
  const int descriptors_before = proc_entries("fd");
  std::vector<Membership> members = Membership::new_job(3);
  const Membership outsider = members[1];
  std::array<Ledger, 3> ledgers;
  std::latch all_joined(3);
  std::latch counted(1);
  run_members(std::move(members), [&](Runtime& runtime, const Membership& member) {
    ledgers[member.rank] = runtime.ledger();
    ProcessGroup group(runtime, member, options());
    group.all_reduce(Tensor::zeros(runtime, {100}));
    all_joined.arrive_and_wait();
    if (member.rank != 0) return counted.wait();
    const auto total = [&ledgers](Resource resource) {
      int64_t sum = 0;
      for (const Ledger& ledger : ledgers) sum += ledger.balance()[resource];
      return sum;
    };
    // The job's listening socket is older than any runtime.
    EXPECT_EQ(proc_entries("fd"), descriptors_before + total(Resource::kDescriptors) + 1);
    EXPECT_EQ(shared_mappings(), total(Resource::kMappings));
    EXPECT_EQ(shared_mappings(), GetParam() == TransportKind::kTcp ? 0 : 3);
    EXPECT_TRUE(communication_threads_settle_at(total(Resource::kThreads)));
    counted.count_down();
  });
  for (const Ledger& ledger : ledgers) EXPECT_EQ(to_string(ledger.balance()), "nothing");
  EXPECT_EQ(proc_entries("fd"), descriptors_before);
  EXPECT_EQ(shared_mappings(), 0);
  EXPECT_TRUE(communication_threads_settle_at(0));
  EXPECT_FALSE(connect_to_job(outsider).is_open());
}

TEST_P(Failures, OneMembershipServesManyGroupsInTurn) {
  run_members(Membership::new_job(3), [&](Runtime& runtime, const Membership& member) {
    for (int round = 0; round < 30; ++round) {
      ProcessGroup group(runtime, member, options());
      const Tensor tensor = Tensor::full(runtime, {}, round);
      group.all_reduce(tensor);
      EXPECT_EQ(tensor.item(), 3 * round);
    }
    EXPECT_EQ(to_string(runtime.ledger().balance().without_caches()), "threads 1");
  });
}

TEST(Rendezvous, IgnoresStrayConnections) {
  std::vector<Membership> members = Membership::new_job(3);
  const Descriptor silent = connect_to_job(members[0]);
  const Descriptor talkative = connect_to_job(members[0]);
  const std::string request =
      "GET /metrics HTTP/1.1\r\nHost: localhost\r\nAccept: text/plain\r\n"
      "Accept-Encoding: gzip\r\nConnection: keep-alive\r\n\r\n";
  ASSERT_EQ(send_some(talkative, std::as_bytes(std::span(request))), request.size());
  ASSERT_TRUE(connect_to_job(members[0]).is_open());  // And hangs up at once.

  Membership of_another_job = members[1];
  of_another_job.secret = Membership::new_job(1)[0].secret;
  members.push_back(of_another_job);
  std::latch turned_away(1);
  run_members(std::move(members), [&](Runtime& runtime, const Membership& member) {
    if (member.secret == of_another_job.secret) {
      EXPECT_THAT(error_of([&] { ProcessGroup(runtime, member); }), HasSubstr("another job"));
      return turned_away.count_down();
    }
    if (member.rank == 1) turned_away.wait();
    ProcessGroup group(runtime, member);
    EXPECT_THAT(group.all_gather_text("ranks", std::to_string(member.rank)),
                ElementsAre("0", "1", "2"));
  });
}

TEST(Rendezvous, NamesTheRanksThatNeverCame) {
  Runtime runtime(reference_device());
  std::vector<Membership> members = Membership::new_job(3);
  EXPECT_THAT(error_of([&] { ProcessGroup(runtime, members[0], {.timeout = 50ms}); }),
              HasSubstr("rank 0 waited 0.05 s for rank 1, 2"));
  members[0].listener.reset();
  EXPECT_THAT(peer_error_of([&] { ProcessGroup(runtime, members[1]); }),
              HasSubstr(fmt::format("rank 0 does not answer at 127.0.0.1:{}", members[1].port)));
  runtime.close();
}

TEST(Rendezvous, RefusesMixedTransports) {
  run_members(Membership::new_job(2), [](Runtime& runtime, const Membership& member) {
    const bool is_host = member.rank == 0;
    const TransportKind transport = is_host ? TransportKind::kTcp : TransportKind::kSharedMemory;
    EXPECT_THAT(error_of([&] { ProcessGroup(runtime, member, {.transport = transport}); }),
                HasSubstr(is_host ? "chose different transports" : "rank 0 hung up"));
  });
}

TEST(ProcessGroup, OfOneUsesNoResources) {
  Runtime runtime(reference_device());
  ProcessGroup group(runtime, {});
  group.barrier();
  group.all_reduce(Tensor::zeros(runtime, {3}));
  EXPECT_EQ(to_string(runtime.ledger().balance().without_caches()), "nothing");
}

TEST(ProcessGroup, NamesBadArguments) {
  Runtime runtime(reference_device());
  ProcessGroup group(runtime, {});
  const Tensor matrix = Tensor::zeros(runtime, {2, 3});
  EXPECT_THAT(error_of([&] { group.all_reduce(matrix.transpose(0, 1)); }),
              HasSubstr("all_reduce: shape [3, 2] with strides [1, 3] is not contiguous"));
  EXPECT_THAT(error_of([&] { group.all_reduce(matrix.to(DType::kBool)); }),
              HasSubstr("cannot reduce bool"));
  EXPECT_THAT(error_of([&] { group.all_gather({}); }), HasSubstr("undefined"));
  EXPECT_THAT(error_of([&] { group.broadcast(matrix, 1); }), HasSubstr("no rank 1"));
  EXPECT_THAT(error_of([&] { group.reduce_scatter(matrix); }), HasSubstr("a row for each"));
  EXPECT_THAT(error_of([&] { ProcessGroup(runtime, {.rank = 2, .size = 2}); }),
              HasSubstr("cannot be rank 2 of 2"));
  EXPECT_THAT(error_of([&] { ProcessGroup(runtime, {.size = 2}); }), HasSubstr("incomplete"));
  EXPECT_THAT(input_error_of([&] { ProcessGroup(runtime, {}, {.timeout = 0s}); }),
              HasSubstr("timeout"));
}

TEST(ProcessGroup, UseAfterCloseIsANamedError) {
  run_ranks(2, [](ProcessGroup& group) {
    const Tensor tensor = Tensor::zeros(group.runtime(), {4});
    CapturedStep step(group.runtime(), [&] { group.all_reduce(tensor); });
    group.close();
    group.close();
    EXPECT_EQ(error_of([&] { group.all_reduce(tensor); }),
              "all_reduce: the ProcessGroup is closed");
    EXPECT_THAT(error_of([&] { step.replay(); }),
                HasSubstr("replayed after its ProcessGroup closed"));
  });
}

}  // namespace
}  // namespace coppice::dist
