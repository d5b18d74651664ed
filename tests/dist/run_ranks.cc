#include "tests/dist/run_ranks.h"

#include <gtest/gtest.h>

#include <thread>

#include "base/text.h"

#ifdef __SANITIZE_THREAD__
// Ranks that are threads share oneDNN's tables and its cache of plans. That library is not built
// with the sanitizer, which therefore cannot see the atomics that guard them.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __tsan_default_suppressions() { return "race:ConvPlan::ConvPlan\n"; }
#endif

namespace coppice::test {

void run_ranks(int size, const std::function<void(dist::ProcessGroup&)>& body,
               const dist::ProcessGroup::Options& options, const DeviceFactory& device) {
  const auto run_group = [&](Runtime& runtime, const dist::Membership& member) {
    dist::ProcessGroup group(runtime, member, options);
    body(group);
    group.close();
  };
  run_members(dist::Membership::new_job(size), run_group, device);
}

void run_members(std::vector<dist::Membership> members,
                 const std::function<void(Runtime&, const dist::Membership&)>& body,
                 const DeviceFactory& device) {
  std::vector<std::jthread> threads;
  threads.reserve(members.size());
  for (dist::Membership& member : members) {
    threads.emplace_back([&body, &device, member = std::move(member)] {
      SCOPED_TRACE(fmt::format("rank {} of {}", member.rank, member.size));
      try {
        Runtime runtime(device);
        body(runtime, member);
        runtime.close();
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
    });
  }
}

}  // namespace coppice::test
