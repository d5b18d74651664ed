// A job for launch_test.cc and tools/cluster-check: sample_job RANKS shm|tcp|mpi|mpi-ring SCENARIO.
//
// Each rank prints "ready RANK PID PORT" once the group is made. Then, by scenario:
//   sum          all sum their ranks, and check the result
//   collectives  the same, after checking every collective
//   patient      the same, once standard input ends, and with a line printed first
//   forever      all reduce a large tensor for ever
//   deaf         all ignore SIGTERM and sleep for ever
//   bad-input    the last rank closes its group, and refuses its input only after the others end
//   deserter     the last rank leaves with status 0

#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "base/text.h"
#include "dist/collectives/process_group.h"
#include "dist/launch/supervisor.h"
#include "tensor/reference/reference.h"
#include "tests/dist/group_cases.h"

namespace coppice::dist {
namespace {

ProcessGroupOptions options_named(const std::string& name) {
  if (name == "mpi") return {.transport = TransportKind::kMpi};
  if (name == "mpi-ring") {
    return {.transport = TransportKind::kMpi, .collectives = CollectivesKind::kRing};
  }
  return {.transport = name == "tcp" ? TransportKind::kTcp : TransportKind::kSharedMemory};
}

// Rank r brings r + 1 times 0, 1, 2, ..., as one row for each rank.
void check_collectives(ProcessGroup& group, int64_t width) {
  const int size = group.size();
  const auto ramp = [&](int factor) {
    std::vector<float> values(size * width);
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 1009 * factor);
    return Tensor::from(group.runtime(), {size, width}, values);
  };
  const auto expect = [&](const char* op, const Tensor& result, const Tensor& expected) {
    if (result.to_vector<float>() != expected.to_vector<float>()) {
      fail_fmt("{} is wrong at width {}", op, width);
    }
  };
  const Tensor total = ramp(size * (size + 1) / 2);
  const Tensor own = ramp(group.rank() + 1);
  expect("reduce_scatter", group.reduce_scatter(own), total.select(0, group.rank()));
  const Tensor gathered = group.all_gather(own);
  for (int from = 0; from < size; ++from)
    expect("all_gather", gathered.select(0, from), ramp(from + 1));
  const Tensor copy = own.clone();
  group.broadcast(copy, size - 1);
  expect("broadcast", copy, ramp(size));
  group.all_reduce(own);
  expect("all_reduce", own, total);
}

void run_rank(const Membership& member, const ProcessGroupOptions& options,
              const std::string& scenario) {
  if (scenario == "deaf") std::signal(SIGTERM, SIG_IGN);
  Runtime runtime(reference_device());
  ProcessGroup group(runtime, member, options);
  const std::string first_pid = group.all_gather_text("pids", std::to_string(getpid())).front();
  std::fprintf(stderr, "ready %d %d %d\n", member.rank, getpid(), member.port);

  const bool is_last = member.rank == member.size - 1;
  if (scenario == "deserter" && is_last) return;
  if (scenario == "bad-input" && is_last) {
    group.close();
    while (kill(std::stoi(first_pid), 0) == 0) usleep(1000);
    refuse_input("no such file");
  }
  if (scenario == "patient") {
    while (std::getchar() != EOF) continue;
    std::fprintf(stderr, "nobody reads this\n");
  }
  if (scenario == "deaf") {
    while (true) pause();
  }
  if (scenario == "forever") {
    const Tensor large = Tensor::zeros(runtime, {2'000'000});
    while (true) group.all_reduce(large);
  }
  if (scenario == "collectives") {
    for (const int64_t width : {0, 1, 7, 300'007}) check_collectives(group, width);
    test::check_more_collectives(group);
    test::check_pipeline(group, 300'007);
    if (member.size % 2 == 0) test::check_split(group);
  }
  const Tensor sum = Tensor::full(runtime, {}, member.rank);
  group.all_reduce(sum);
  if (2 * sum.item() != member.size * (member.size - 1)) fail_fmt("a wrong sum: {}", sum.item());
}

int run(const std::vector<std::string>& arguments) {
  if (arguments.size() != 3) refuse_input("usage: sample_job RANKS TRANSPORT SCENARIO");
  if (const std::optional<Membership> member = Membership::from_environment()) {
    run_rank(*member, options_named(arguments[1]), arguments[2]);
    return 0;
  }
  return supervise({"/proc/self/exe", arguments[0], arguments[1], arguments[2]},
                   std::stoi(arguments[0]));
}

}  // namespace
}  // namespace coppice::dist

int main(int argc, char** argv) {
  try {
    return coppice::dist::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return coppice::dist::exit_status_for(error);
  }
}
