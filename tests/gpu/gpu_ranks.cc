#include "tests/gpu/gpu_ranks.h"

#include <cstdlib>

#include "base/text.h"
#include "dist/launch/supervisor.h"
#include "tensor/cuda/cuda_device.h"

namespace coppice::test {

void run_in_processes(int size, const std::function<void(const dist::Membership&)>& body) {
  if (const auto membership = dist::Membership::from_environment()) {
    SCOPED_TRACE(fmt::format("rank {} of {}", membership->rank, size));
    stand_in::Machine machine = stand_in::MachineFromEnvironment();
    machine.device_count = size;
    stand_in::Configure(machine);
    return body(*membership);
  }
  // The report is this process's to write, and it has read these already.
  for (const char* name : {"XML_OUTPUT_FILE", "GTEST_OUTPUT", "TEST_PREMATURE_EXIT_FILE"}) {
    unsetenv(name);
  }
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  const std::string only = fmt::format("--gtest_filter={}.{}", test.test_suite_name(), test.name());
  EXPECT_EQ(dist::supervise({"/proc/self/exe", only, "--gtest_brief=1"}, size), 0);
}

void run_on_gpus(int size, const std::function<void(dist::ProcessGroup&)>& body,
                 const dist::ProcessGroup::Options& options) {
  run_in_processes(size, [&](const dist::Membership& membership) {
    Runtime runtime(cuda_device({.ordinal = membership.local_rank}));
    dist::ProcessGroup group(runtime, membership, options);
    body(group);
    group.close();
    runtime.close();
  });
}

}  // namespace coppice::test
