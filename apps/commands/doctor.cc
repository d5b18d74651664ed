#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "apps/api/version.h"
#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/commands/commands.h"
#include "apps/job/job.h"
#include "apps/job/machine.h"
#include "apps/run/rank.h"
#include "apps/tasks/classification.h"
#include "apps/train/devices.h"
#include "apps/train/learner.h"
#include "apps/train/workload.h"
#include "base/sha256.h"
#include "base/text.h"
#include "dist/collectives/agreement.h"
#include "nn/models/models.h"
#include "tensor/conformance/conformance.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

void print_facts(const Options& options) {
  Console console(STDOUT_FILENO);
  console.print(fmt::format("Coppice {}", kVersion));
  for (const Facts& facts : {machine_facts(options), library_facts(options)}) {
    for (auto [name, value] : facts) {
      std::ranges::replace(name, '_', ' ');
      name.resize(std::max<size_t>(name.size(), 16), ' ');
      console.print(fmt::format("  {} {}", name, value));
    }
  }
  if (!options.uses_gpus()) console.print("To list and check GPUs, add --devices all.");
}

// Every rank tries its own device.
std::string check_kernels(const Rank& rank) {
  constexpr size_t kMostListed = 10;
  ConformanceOptions suite{.bf16_weight_gradients = rank.options.uses_gpus()};
  const bool has_bf16 = all_support_bf16(rank.options);
  if (!has_bf16) std::erase(suite.dtypes, DType::kBFloat16);
  const std::vector<ConformanceResult> results = run_conformance(rank.runtime, suite);
  std::vector<std::string> failures;
  for (const ConformanceResult& result : results) {
    if (!result.passed) failures.push_back(to_string(result));
  }
  if (const size_t count = failures.size(); count > 0) {
    failures.resize(std::min(count, kMostListed));
    fail_fmt(
        "kernels: {} of {} trials on {} disagree with the reference. Do not trust its results; "
        "please report this.\n  {}",
        count, results.size(), rank.runtime.device().name(), join(failures, "\n  "));
  }
  return fmt::format("{} trials agree with the reference{}", with_commas(std::ssize(results)),
                     has_bf16 ? "" : " (none in bf16, which needs sm_80)");
}

std::string check_collectives(const Rank& rank) {
  constexpr int64_t kCount = 300007;  // A prime, so no rank count divides it.
  dist::ProcessGroup& group = rank.group;
  const auto ramp = [](int factor) {
    std::vector<float> values(kCount);
    for (int64_t i = 0; i < kCount; ++i) values[i] = static_cast<float>(i % 251 * factor);
    return values;
  };
  const auto own = [&] { return Tensor::from(rank.runtime, {kCount}, ramp(group.rank() + 1)); };
  const auto expect = [&](const char* op, const Tensor& result, int factor) {
    if (result.to_vector<float>() != ramp(factor)) {
      fail_fmt("collectives: {} gave wrong values. Do not trust its results; please report this.",
               op);
    }
  };
  const Tensor sum = own();
  group.all_reduce(sum);
  expect("all-reduce", sum, group.size() * (group.size() + 1) / 2);
  const Tensor gathered = group.all_gather(own());
  for (int from = 0; from < group.size(); ++from) {
    expect("all-gather", gathered.select(0, from), from + 1);
  }
  const Tensor copy = own();
  group.broadcast(copy, group.size() - 1);
  expect("broadcast", copy, group.size());
  group.barrier();
  return "all-reduce, all-gather, broadcast and barrier are exact";
}

// A small ResNet must learn one batch by heart, eagerly and captured.
std::string check_training(const Rank& outer, bool capture) {
  constexpr int kSteps = 20;
  constexpr nn::ModelSpec kSpec{.channels = 3, .height = 8, .width = 8, .classes = 4};
  Options options = outer.options;
  options.batch_size = std::max(8, 2 * outer.group.size());
  options.capture = capture;
  const Rank rank{options, outer.runtime, outer.group, outer.console};
  auto model = nn::resnet(
      kSpec, {nn::ResNetConfig::Family::kCifar, nn::ResNetConfig::Block::kBasic, {1, 1}});
  model->initialize(rank.runtime, options.seed);
  const Extensions none;
  const Workload task = classifier(options, kSpec, none);
  Learner learner(rank, std::move(model), task);
  const data::Batch batch = random_images(rank, kSpec);
  std::vector<double> losses;
  for (int step = 0; step < kSteps; ++step) {
    learner.step(batch, 0.05, RandomKey(step));
    if (step == 0 || step == kSteps - 2 || step == kSteps - 1) {
      losses.push_back(learner.collect_scores().loss());
    }
  }
  dist::require_same_on_all_ranks(rank.group, "training: the weights",
                                  sha256(encode_safetensors(learner.model().state_dict())));
  const std::string course = fmt::format("the loss went from {:.3f} to {:.3f} in {} steps",
                                         losses.front(), losses.back(), kSteps);
  if (!(losses.back() < losses.front() / 2)) {
    fail_fmt("training: {}, and should have halved. Please report this.", course);
  }
  return course;
}

void run_checks(const Rank& rank) {
  const auto passed = [&](const char* check, const std::string& finding) {
    rank.group.barrier();
    rank.console.print(fmt::format("  ok  {}: {}", check, finding));
  };
  rank.console.print(fmt::format("Checking {} x {}, {}", *rank.options.ranks,
                                 rank.runtime.device().name(), rank.options.precision));
  passed("kernels", check_kernels(rank));
  passed("collectives", check_collectives(rank));
  passed("training", check_training(rank, false));
  passed("captured training", check_training(rank, true));
}

}  // namespace

int doctor_command(const Invocation& invocation, const Options& options) {
  if (invocation.is_first_process()) print_facts(options);
  Options resolved = options;
  resolve_devices(resolved);
  return run_on_ranks(invocation, resolved, run_checks);
}

}  // namespace coppice::app
