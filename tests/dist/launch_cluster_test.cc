// How a rank finds its place and its peers under other launchers.

#include <sys/socket.h>
#include <unistd.h>

#include <tuple>

#include "base/text.h"
#include "dist/rendezvous/membership.h"
#include "dist/rendezvous/socket.h"
#include "tests/dist/launcher_variables.h"
#include "tests/dist/run_ranks.h"
#include "tests/support/support.h"

namespace coppice::dist {
namespace {

using namespace coppice::test;
using namespace std::chrono_literals;

std::optional<Membership> read_under(const Variables& variables) {
  const ScopedVariables scope(variables);
  return Membership::from_environment();
}

Membership member_under(const Variables& variables) {
  const std::optional<Membership> member = read_under(variables);
  if (!member) fail("it is not taken for a rank");
  return *member;
}

std::string place_under(const Variables& variables) {
  const Membership member = member_under(variables);
  return fmt::format("{}: {}/{}, here {}/{}, at {}", member.launcher, member.rank, member.size,
                     member.local_rank, member.local_size, member.address);
}

Variables plain() {
  return {{"RANK", "3"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "first"}, {"MASTER_PORT", "29500"}};
}

Variables torchrun() {
  return plain() + Variables{{"LOCAL_RANK", "1"},
                             {"LOCAL_WORLD_SIZE", "2"},
                             {"TORCHELASTIC_RUN_ID", "none"},
                             {"TORCHELASTIC_USE_AGENT_STORE", "True"}};
}

Variables mpirun() {
  return {{"OMPI_COMM_WORLD_RANK", "2"},
          {"OMPI_COMM_WORLD_SIZE", "3"},
          {"OMPI_COMM_WORLD_LOCAL_RANK", "0"},
          {"OMPI_COMM_WORLD_LOCAL_SIZE", "1"},
          {"PMIX_NAMESPACE", "701169665"}};
}

Variables hydra() {
  return {{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALRANKID", "1"}, {"MPI_LOCALNRANKS", "2"}};
}

Variables slurm_script() {
  return {{"SLURM_JOB_ID", "12"},
          {"SLURM_PROCID", "0"},
          {"SLURM_NTASKS", "11"},
          {"SLURM_LOCALID", "0"},
          {"SLURM_NODEID", "0"}};
}

Variables srun() {
  return slurm_script() + Variables{{"SLURM_STEP_ID", "0"},
                                    {"SLURM_STEP_NUM_TASKS", "11"},
                                    {"SLURM_PROCID", "9"},
                                    {"SLURM_LOCALID", "1"},
                                    {"SLURM_NODEID", "2"},
                                    {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"},
                                    {"SLURM_STEP_NODELIST", "rack[2,4]-gpu[07-08],cpu1"}};
}

Variables lsf_script() {
  return {{"LSB_JOBID", "12"}, {"LSB_DJOB_NUMPROC", "5"}, {"LSB_MCPU_HOSTS", "a 1 b 2 c 2 "}};
}

TEST(Membership, ComesFromEachLauncher) {
  EXPECT_EQ(place_under(plain()), "WORLD_SIZE: 3/4, here 0/1, at first");
  EXPECT_EQ(place_under(plain() + Variables{{"MASTER_ADDR", "localhost"}}),
            "WORLD_SIZE: 3/4, here 3/4, at 127.0.0.1");
  EXPECT_EQ(place_under(torchrun()), "torchrun: 3/4, here 1/2, at first");
  EXPECT_EQ(place_under(mpirun()), "mpirun: 2/3, here 0/1, at ");
  EXPECT_EQ(place_under(mpirun() + Variables{{"MASTER_ADDR", "first"}}),
            "mpirun: 2/3, here 0/1, at first");
  EXPECT_EQ(place_under(srun()), "srun: 9/11, here 1/3, at rack2-gpu07");
  EXPECT_EQ(place_under(lsf_script() + Variables{{"LSF_PM_TASKID", "5"}}),
            "LSF: 4/5, here 1/2, at a");
  EXPECT_EQ(place_under(lsf_script() + Variables{{"JSM_NAMESPACE_RANK", "2"},
                                                 {"JSM_NAMESPACE_SIZE", "4"},
                                                 {"JSM_NAMESPACE_LOCAL_RANK", "0"},
                                                 {"JSM_NAMESPACE_LOCAL_SIZE", "2"}}),
            "LSF: 2/4, here 0/2, at b");
}

TEST(Membership, ComesFromEachMpiexec) {
  EXPECT_EQ(place_under(hydra()), "mpiexec: 1/2, here 1/2, at 127.0.0.1");
  EXPECT_EQ(place_under(hydra() + Variables{{"PMI_SIZE", "4"}, {"MASTER_ADDR", "first"}}),
            "mpiexec: 1/4, here 1/2, at first");
  EXPECT_EQ(place_under({{"MV2_COMM_WORLD_RANK", "2"},
                         {"MV2_COMM_WORLD_SIZE", "4"},
                         {"MV2_COMM_WORLD_LOCAL_RANK", "0"},
                         {"MV2_COMM_WORLD_LOCAL_SIZE", "2"}}),
            "mpiexec: 2/4, here 0/2, at ");
  EXPECT_EQ(place_under({{"PMI_RANK", "3"},
                         {"PMI_SIZE", "4"},
                         {"PMI_LOCAL_RANK", "1"},
                         {"PMI_LOCAL_SIZE", "2"},
                         {"PALS_RANKID", "3"}}),
            "mpiexec: 3/4, here 1/2, at ");
  EXPECT_EQ(place_under({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}), "mpiexec: 1/2, here 0/1, at ");
}

TEST(Membership, ComesFromAStepThatAnInteractiveShellStarted) {
  const Variables inherited = srun() + Variables{{"SLURM_PTY_PORT", "40000"}};
  EXPECT_EQ(member_under(inherited).rank, 9);
}

TEST(Membership, IsRefusedWhereEachProcessWouldRunTheWholeJob) {
  const Variables alone = {{"RANK", "0"}, {"WORLD_SIZE", "1"}};
  for (const auto& [variables, cause] : std::vector<std::pair<Variables, std::string>>{
           {{{"PMIX_RANK", "0"}}, "PMIX_RANK is 0"},
           {{{"PALS_RANKID", "0"}}, "PALS_RANKID is 0"},
           {{{"PBS_VNODENUM", "1"}}, "PBS_VNODENUM is 1"},
           {{{"PMI_ID", "0"}, {"MPI_LOCALRANKID", "0"}}, "PMI_ID is 0"},
           {{{"PET_NNODES", "2"}}, "put `coppice launch` before"},
           {alone + srun(), "WORLD_SIZE is 1, but srun has started 11"},
           {alone + mpirun(), "WORLD_SIZE is 1, but mpirun has started 3"}}) {
    EXPECT_THAT(input_error_of([&set = variables] { read_under(set); }),
                AllOf(HasSubstr(cause), HasSubstr("--standalone")));
  }
  EXPECT_EQ(member_under(alone + srun() + Variables{{"COPPICE_LAUNCHER", "1"}}).size, 1);
}

TEST(Membership, ComesFromTheInnermostLauncher) {
  EXPECT_EQ(member_under(srun() + torchrun()).launcher, Launcher::kTorchrun);
  EXPECT_EQ(member_under(srun() + mpirun()).launcher, Launcher::kMpirun);
  EXPECT_EQ(member_under(srun() + hydra()).launcher, Launcher::kMpiexec);
  EXPECT_EQ(member_under(srun() + Variables{{"PMI_RANK", "9"}, {"PMI_SIZE", "11"}}).launcher,
            Launcher::kSlurm);
}

TEST(Membership, IsNotGivenToALoneProcessInAnAllocation) {
  EXPECT_FALSE(read_under(slurm_script()));
  EXPECT_FALSE(read_under(slurm_script() + Variables{{"SLURM_STEP_NUM_TASKS", "1"}}));
  EXPECT_FALSE(read_under({{"SLURM_STEP_NUM_TASKS", "1"}, {"PMIX_RANK", "0"}}));
  EXPECT_FALSE(read_under(srun() + hydra() + Variables{{"PMI_SIZE", "1"}}));
  EXPECT_FALSE(read_under({{"PBS_JOBID", "12"}, {"PBS_VNODENUM", "0"}}));
  EXPECT_FALSE(read_under(lsf_script()));
  EXPECT_FALSE(read_under({{"RANK", "16"}}));
  EXPECT_FALSE(read_under({{"COPPICE_JOB_TOKEN", "secret"}}));
}

TEST(Membership, KeepsAJobOnOneMachineOnLoopback) {
  EXPECT_EQ(member_under(torchrun() + Variables{{"LOCAL_WORLD_SIZE", "4"}}).address, "127.0.0.1");
}

TEST(Membership, LeavesTorchrunItsPortAndTheNextJobItsOwn) {
  EXPECT_EQ(member_under(plain()).port, 29500);
  EXPECT_LT(member_under(torchrun()).port, 29400);
  EXPECT_NE(member_under(torchrun()).port,
            member_under(torchrun() + Variables{{"MASTER_PORT", "29501"}}).port);
  EXPECT_EQ(member_under(torchrun() + Variables{{"COPPICE_PORT", "4000"}}).port, 4000);
}

TEST(Membership, HasANameThatOnlyItsJobShares) {
  const std::vector<std::tuple<Variables, Variables, Variables>> cases = {
      {srun(), {{"SLURM_PROCID", "8"}}, {{"SLURM_STEP_ID", "1"}}},
      {mpirun(), {{"OMPI_COMM_WORLD_RANK", "0"}}, {{"PMIX_NAMESPACE", "5"}}},
      {torchrun() + Variables{{"TORCHELASTIC_RUN_ID", "a"}},
       {{"RANK", "1"}},
       {{"TORCHELASTIC_RUN_ID", "b"}}},
      {lsf_script() + Variables{{"LSF_PM_TASKID", "1"}},
       {{"LSF_PM_TASKID", "2"}},
       {{"LSB_JOBID", "13"}}},
      {hydra() + Variables{{"PBS_JOBID", "1"}}, {{"PMI_RANK", "0"}}, {{"PBS_JOBID", "2"}}}};
  for (const auto& [job, other_rank, other_job] : cases) {
    SCOPED_TRACE(place_under(job));
    EXPECT_EQ(member_under(job).secret, "") << "it is left to rank 0 to draw";
    EXPECT_EQ(member_under(job).job_name, member_under(job + other_rank).job_name);
    EXPECT_EQ(member_under(job).port, member_under(job + other_rank).port);
    EXPECT_NE(member_under(job).job_name, member_under(job + other_job).job_name);
  }
}

TEST(Membership, IsNamedAfterTheProcessThatServesPmi) {
  int ends[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  const Descriptor server(ends[0]);
  const Descriptor client(ends[1]);
  EXPECT_THAT(member_under(hydra() + Variables{{"PMI_FD", std::to_string(client.get())}}).job_name,
              ::testing::EndsWith(fmt::format(" {}", getpid())));
}

TEST(Membership, HasAPortThatTellsNothingOfItsSecret) {
  const Membership member = member_under(srun() + Variables{{"COPPICE_JOB_TOKEN", "given"}});
  EXPECT_EQ(member.secret, "given");
  EXPECT_EQ(member.port, member_under(srun()).port);
}

TEST(Membership, NamesABadVariable) {
  const auto refusal = [](const Variables& variables) {
    return input_error_of([&] { read_under(variables); });
  };
  EXPECT_THAT(refusal(plain() + Variables{{"RANK", "4"}}),
              HasSubstr("RANK is '4', not a number from 0 to 3"));
  EXPECT_THAT(refusal(plain() + Variables{{"MASTER_ADDR", ""}}),
              HasSubstr("MASTER_ADDR is missing"));
  EXPECT_THAT(refusal(plain() + Variables{{"MASTER_PORT", ""}}),
              HasSubstr("MASTER_PORT is missing"));
  for (const char* counts : {"4,4", "4(x", "(x2)", ""}) {
    EXPECT_THAT(refusal(srun() + Variables{{"SLURM_STEP_TASKS_PER_NODE", counts}}),
                HasSubstr("SLURM_STEP_TASKS_PER_NODE"));
  }
}

TEST(ChooseAddress, PassesOverLoopbackAndBridges) {
  const auto address = [](const char* text) { return Endpoint::parse(text, 0).address; };
  const Interface lo{"lo", address("127.0.0.1")};
  const Interface docker{"docker0", address("172.17.0.1")};
  const Interface eth{"eth0", address("10.0.0.5")};
  const Interface twin{"eth1", address("10.0.0.6")};
  EXPECT_EQ(choose_address({lo, docker, eth}, ""), eth.address);
  EXPECT_EQ(choose_address({lo, docker, eth}, "", address("127.0.1.1")), eth.address);
  EXPECT_EQ(choose_address({lo, eth, twin}, "", twin.address), twin.address);
  EXPECT_EQ(choose_address({lo, docker, eth}, "docker0", eth.address), docker.address);
  EXPECT_EQ(choose_address({lo, docker}, ""), docker.address);
  EXPECT_EQ(choose_address({lo}, ""), lo.address);
  EXPECT_THAT(input_error_of([&] { choose_address({lo, eth}, "ib0"); }),
              AllOf(HasSubstr("--interface ib0"), HasSubstr("It has lo, eth0.")));
}

// Ranks as plain variables give them: nobody listens until rank 0 comes.
class PlainJob : public ::testing::Test {
 protected:
  Membership member(int rank, int size) const {
    return member_under({{"RANK", std::to_string(rank)},
                         {"WORLD_SIZE", std::to_string(size)},
                         {"MASTER_ADDR", place_.host()},
                         {"MASTER_PORT", std::to_string(place_.port)},
                         {"COPPICE_JOB_TOKEN", "secret"}});
  }

  Descriptor reservation_ = reserve_port(Endpoint::parse(kLoopback, 0), Ledger());
  Endpoint place_ = local_endpoint(reservation_);
};

TEST_F(PlainJob, MakesManyGroupsInTurn) {
  run_members({member(2, 3), member(1, 3), member(0, 3)},
              [](Runtime& runtime, const Membership& own) {
                for (int round = 0; round < 10; ++round) {
                  ProcessGroup group(runtime, own);
                  const Tensor tensor = Tensor::full(runtime, {}, round);
                  group.all_reduce(tensor);
                  EXPECT_EQ(tensor.item(), 3 * round);
                }
              });
}

TEST_F(PlainJob, NamesAPeerThatIsNotListening) {
  Runtime runtime(reference_device());
  EXPECT_THAT(error_of([&] { ProcessGroup(runtime, member(1, 2), {.timeout = 200ms}); }),
              AllOf(HasSubstr("rank 1 gave up after 0.2 s"),
                    HasSubstr(fmt::format("rank 0 does not answer at {}", place_)),
                    HasSubstr("loopback"), HasSubstr("--master-addr")));
}

TEST_F(PlainJob, NamesAPortInUse) {
  Runtime runtime(reference_device());
  const Descriptor other_program = listen_at(place_, Ledger());
  EXPECT_THAT(
      input_error_of([&] { ProcessGroup(runtime, member(0, 2)); }),
      AllOf(HasSubstr(fmt::format("{}: the port is in use", place_)), HasSubstr("COPPICE_PORT")));
}

TEST_F(PlainJob, GoesOnWithoutARankThatCountsOtherwise) {
  run_members({member(0, 2), member(1, 2)},
              [wrong = member(1, 3)](Runtime& runtime, const Membership& own) {
                if (own.rank == 1) {
                  EXPECT_THAT(input_error_of([&] { ProcessGroup(runtime, wrong); }),
                              HasSubstr("does not have 3 ranks"));
                }
                EXPECT_EQ(ProcessGroup(runtime, own).all_gather_text("names", "x").size(), 2U);
              });
}

TEST(Rendezvous, AsksForTheAddressThatMpirunDoesNotGive) {
  Runtime runtime(reference_device());
  Membership member = member_under(mpirun());
  member.launcher = Launcher::kVariables;  // Keeps MPI out of it, in a build that has it.
  EXPECT_THAT(input_error_of([&] { ProcessGroup(runtime, member); }), HasSubstr("-x MASTER_ADDR"));
}

}  // namespace
}  // namespace coppice::dist
