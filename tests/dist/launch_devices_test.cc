// The GPUs and threads that a rank takes under a launcher.

#include "apps/train/devices.h"
#include "base/text.h"
#include "dist/system/limits.h"
#include "tests/dist/launcher_variables.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

using namespace coppice::test;

// The first task on the first of two nodes.
Variables srun(int tasks_per_node) {
  return {{"SLURM_STEP_NUM_TASKS", std::to_string(2 * tasks_per_node)},
          {"SLURM_STEP_TASKS_PER_NODE", fmt::format("{}(x2)", tasks_per_node)},
          {"SLURM_PROCID", "0"},
          {"SLURM_LOCALID", "0"},
          {"SLURM_NODEID", "0"}};
}

Variables plain() {
  return {{"RANK", "0"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "first"}, {"MASTER_PORT", "29500"}};
}

Variables torchrun() {
  return plain() +
         Variables{{"LOCAL_RANK", "0"}, {"LOCAL_WORLD_SIZE", "2"}, {"TORCHELASTIC_RUN_ID", "a"}};
}

std::vector<int> gpus_under(const Variables& variables, const char* devices, int visible = 4) {
  const ScopedVariables scope(variables);
  Options options;
  options.devices = devices;
  CudaSurvey survey;
  survey.cards.resize(visible);
  return gpus_of(options, survey);
}

TEST(Gpus, AreOneForEachRank) {
  EXPECT_THAT(gpus_under(srun(4), "all"), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(gpus_under(srun(4), "all", 1), ElementsAre(0));
  EXPECT_THAT(gpus_under(srun(1), "2"), ElementsAre(2));
  EXPECT_THAT(gpus_under(torchrun(), "all"), ElementsAre(0, 1));
  EXPECT_THAT(gpus_under({{"SLURM_STEP_NUM_TASKS", "1"}}, "all"), ElementsAre(0, 1, 2, 3));
}

TEST(Gpus, AreNeverLeftIdleUnasked) {
  const auto refusal = [](const Variables& variables) {
    return input_error_of([&] { gpus_under(variables, "all"); });
  };
  EXPECT_THAT(refusal(srun(1)), AllOf(HasSubstr("4 GPUs, but srun has started 1 rank"),
                                      HasSubstr("--ntasks-per-node=4")));
  EXPECT_THAT(refusal(srun(8)), HasSubstr("--ntasks-per-node=4"));
  EXPECT_THAT(refusal(plain()), HasSubstr("LOCAL_RANK"));
  EXPECT_THAT(refusal({{"PMI_RANK", "0"},
                       {"PMI_SIZE", "2"},
                       {"MPI_LOCALRANKID", "0"},
                       {"MPI_LOCALNRANKS", "1"}}),
              HasSubstr("mpiexec has started 1 rank"));
}

int64_t threads_under(const Variables& variables, std::optional<int64_t> flag = {}) {
  const ScopedVariables scope(variables);
  Options options;
  options.devices = "cpu";
  options.ranks = 1;
  options.threads = flag;
  resolve_devices(options);
  return *options.threads;
}

TEST(Threads, AreCappedByOpenMpsAndSlurmsVariables) {
  EXPECT_EQ(threads_under({}), dist::usable_cores());
  for (const char* name : {"OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"}) {
    SCOPED_TRACE(name);
    EXPECT_EQ(threads_under({{name, "1"}}), 1);
    EXPECT_EQ(threads_under(srun(1) + Variables{{name, "1"}}), 1);
    EXPECT_EQ(threads_under({{name, "100000"}}), dist::usable_cores());
    EXPECT_EQ(threads_under({{name, "1"}}, 3), 3);
  }
  const ScopedVariables nested(Variables{{"OMP_NUM_THREADS", "3,2"}});
  EXPECT_EQ(dist::threads_for(8), 3);
}

// No process above this one has the variable, as when torchrun has set it.
TEST(Threads, AreNotCappedByTorchrunsOwnDefault) {
  const ScopedVariables scope(torchrun() + Variables{{"OMP_NUM_THREADS", "1"}});
  EXPECT_EQ(dist::threads_for(8), 8);
}

}  // namespace
}  // namespace coppice::app
