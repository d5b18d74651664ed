#include "apps/train/devices.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <numeric>

#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"
#include "dist/system/environment.h"
#include "dist/system/limits.h"
#include "dist/transport/choice.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

constexpr int kOldestCapability = 75;

template <class... Args>
[[noreturn]] void refuse_devices(const MachineOptions& options, fmt::format_string<Args...> format,
                                 Args&&... args) {
  refuse_fmt("--devices {}: {}", options.devices, fmt::format(format, std::forward<Args>(args)...));
}

// People repeat the variable's numbers, though CUDA has renumbered those GPUs from 0.
bool means_all(const std::string& devices) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return devices == "all" || (visible != nullptr && devices == visible);
}

std::vector<int> parse_gpu_list(const MachineOptions& options) {
  std::vector<int> gpus;
  for (const std::string& word : split(options.devices, ',')) {
    int gpu = -1;
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, gpu).ptr != end || gpu < 0) {
      refuse_devices(options, "give cpu, all, or GPU numbers such as 0,1.");
    }
    if (std::ranges::count(gpus, gpu) > 0) {
      refuse_devices(options, "GPU {} is listed twice, and two ranks cannot share a GPU.", gpu);
    }
    gpus.push_back(gpu);
  }
  return gpus;
}

void require_fit(const MachineOptions& options, int gpu, const CudaCard& card) {
  const std::string fact =
      fmt::format("GPU {} ({}) is sm_{}", gpu, card.name, card.compute_capability);
  if (card.compute_capability < kOldestCapability) {
    refuse_devices(options,
                   "{}, and Coppice needs sm_{} or later. Choose another, or use --devices cpu.",
                   fact, kOldestCapability);
  }
  if (options.precision == Precision::kBf16 && !card.supports_bf16()) {
    refuse_fmt(
        "--precision bf16: needs a card of sm_80 or later, such as an A100, and {}. Use "
        "--precision fp32.",
        fact);
  }
}

// A scheduler may show each task only its own GPU.
bool sees_only_own_gpu(const dist::Membership& member, const CudaSurvey& survey) {
  return survey.cards.size() == 1 &&
         (member.launcher == dist::Launcher::kSlurm || member.launcher == dist::Launcher::kLsf);
}

// With torchrun's flags or LOCAL_RANK, the user has counted GPUs. The other launchers count tasks,
// and one task for each machine is a common way to ask for all of its GPUs.
bool counts_gpus(const dist::Membership& member) {
  return member.launcher == dist::Launcher::kCoppice ||
         member.launcher == dist::Launcher::kTorchrun ||
         (member.launcher == dist::Launcher::kVariables &&
          (member.size == 1 || dist::has_variable("LOCAL_RANK")));
}

// How many of the GPUs on offer this machine's ranks take, one each.
int64_t gpus_needed(const MachineOptions& options, const CudaSurvey& survey, int64_t offered) {
  const std::optional<dist::Membership> member = dist::Membership::from_environment();
  if (!member) {
    if (options.ranks <= offered) return options.ranks.value_or(offered);
    refuse_fmt(
        "--ranks {}: two ranks cannot share a GPU, and --devices {} gives only {}. Use --ranks {}, "
        "or more devices.",
        *options.ranks, options.devices, offered, offered);
  }
  const int ranks = sees_only_own_gpu(*member, survey) ? 1 : member->local_size;
  if (ranks == offered || (ranks < offered && counts_gpus(*member))) return ranks;
  refuse_devices(options,
                 "that is {}{}, but {} has started {}{} on this machine. A rank drives one GPU, "
                 "and two ranks cannot share a GPU. Start one for each{}, or list as many GPUs as "
                 "there are ranks in --devices.",
                 offered, offered == 1 ? " GPU" : " GPUs", member->launcher, ranks,
                 ranks == 1 ? " rank" : " ranks",
                 member->launcher == dist::Launcher::kSlurm
                     ? fmt::format(", with --ntasks-per-node={}", offered)
                 : member->launcher == dist::Launcher::kVariables ? ", with its LOCAL_RANK"
                                                                  : "");
}

dist::TransportKind transport_of(const MachineOptions& options) {
  using enum dist::TransportKind;
  return std::array{kAuto, kSharedMemory, kTcp, kMpi}.at(static_cast<size_t>(options.transport));
}

dist::LinkSpeed link_of(const MachineOptions& options) {
  return options.link.empty() ? dist::LinkSpeed() : dist::LinkSpeed::parse(options.link, "--link");
}

}  // namespace

const CudaSurvey& survey_gpus() {
  static const CudaSurvey kSurvey = survey_cuda();
  return kSurvey;
}

std::vector<int> gpus_of(const MachineOptions& options, const CudaSurvey& survey) {
  const auto visible = static_cast<int>(survey.cards.size());
  std::vector<int> gpus(visible);
  std::iota(gpus.begin(), gpus.end(), 0);
  if (!means_all(options.devices)) gpus = parse_gpu_list(options);
  if (visible == 0) refuse_devices(options, "{}", survey.why_no_cards);
  if (const int last = std::ranges::max(gpus); last >= visible) {
    refuse_devices(options,
                   "there is no GPU {}: {}{} visible. They are counted from 0, whatever numbers "
                   "CUDA_VISIBLE_DEVICES holds.",
                   last, visible, visible == 1 ? " is" : " are");
  }
  gpus.resize(gpus_needed(options, survey, std::ssize(gpus)));
  return gpus;
}

void require_launchers_ranks(std::optional<int64_t> flag) {
  const std::optional<dist::Membership> member = dist::Membership::from_environment();
  if (member && flag && flag != member->size) {
    refuse_fmt("--ranks {}: {} has set the job's size to {}. Leave the flag out.", *flag,
               member->launcher, member->size);
  }
}

void resolve_devices(Options& options) {
  // A launcher's word on the size outweighs a recipe's.
  const std::optional<dist::Membership> member = dist::Membership::from_environment();
  if (member) options.ranks = member->size;
  if (link_of(options).slows() && options.uses_gpus()) {
    refuse_input("--link: only the transports between CPUs can be slowed. Use --devices cpu.");
  }
  if (options.uses_gpus()) {
    const CudaSurvey& survey = survey_gpus();
    const std::vector<int> gpus = gpus_of(options, survey);
    for (const int gpu : gpus) require_fit(options, gpu, survey.cards[gpu]);
    if (!member) options.ranks = std::ssize(gpus);
  } else if (dist::resolve_transport(transport_of(options), member.value_or(dist::Membership())) ==
             dist::TransportKind::kMpi) {
    options.transport =
        Transport::kMpi;  // For the recipe, since MPI's sums have an order of their own.
  }
  const bool works_alone = options.command == Command::kEval ||
                           options.command == Command::kPredict ||
                           options.command == Command::kBenchStep;
  if (!options.ranks) options.ranks = works_alone || options.shards == 1 ? 1 : 2;
  if (!options.threads) {
    const int share = std::max(dist::usable_cores() / static_cast<int>(*options.ranks), 1);
    options.threads = dist::threads_for(member ? dist::cores_of_rank(member->local_size) : share);
  }
}

bool all_support_bf16(const MachineOptions& options) {
  if (!options.uses_gpus()) return true;
  const CudaSurvey& survey = survey_gpus();
  return std::ranges::all_of(gpus_of(options, survey),
                             [&](int gpu) { return survey.cards[gpu].supports_bf16(); });
}

DeviceFactory device_for(const MachineOptions& options, const dist::Membership& member) {
  if (!options.uses_gpus()) return cpu_device({.threads = static_cast<int>(*options.threads)});
  const std::vector<int> gpus = gpus_of(options, survey_gpus());
  const int local_rank = sees_only_own_gpu(member, survey_gpus()) ? 0 : member.local_rank;
  if (local_rank >= std::ssize(gpus)) {
    refuse_devices(options, "no GPU is left for local rank {}, and two ranks cannot share one.",
                   local_rank);
  }
  CudaOptions cuda{.ordinal = gpus[local_rank],
                   .allow_tf32 = options.tf32,
                   .time_algorithms = options.time_convolutions};
  // On top of the group's timeout, which should come first: it knows what was awaited.
  cuda.wait_limit += std::chrono::seconds(options.timeout);
  return cuda_device(cuda);
}

dist::ProcessGroupOptions group_options(const MachineOptions& options) {
  return {.transport = transport_of(options),
          .timeout = std::chrono::seconds(options.timeout),
          .collectives = options.collectives == Collectives::kRing ? dist::CollectivesKind::kRing
                                                                   : dist::CollectivesKind::kNative,
          .link = link_of(options)};
}

}  // namespace coppice::app
