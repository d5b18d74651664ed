#include "apps/job/machine.h"

#include <link.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

#include "apps/train/devices.h"
#include "base/text.h"
#include "dist/rendezvous/membership.h"
#include "dist/system/limits.h"
#include "dist/transport/mpi_transport.h"
#include "dist/transport/nccl_transport.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

std::string counted(int64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string memory_limit() {
  const std::optional<int64_t> quota = dist::memory_quota();
  std::string text = quota ? readable_bytes(*quota) + " by cgroup" : "none by cgroup";
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    text += ", " + readable_bytes(static_cast<int64_t>(limit.rlim_cur)) + " by ulimit -v";
  }
  return text;
}

// NCCL needs it too, and containers have little by default.
std::string shared_memory() {
  struct statvfs folder{};
  if (statvfs("/dev/shm", &folder) != 0) return "no /dev/shm";
  return readable_bytes(static_cast<int64_t>(folder.f_blocks * folder.f_frsize)) + " in /dev/shm";
}

std::string build_id_in(std::string_view notes) {
  const auto padded = [](size_t size) { return (size + 3) / 4 * 4; };
  for (ElfW(Nhdr) note{}; notes.size() > sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    notes.remove_prefix(std::min(notes.size(), sizeof note + padded(note.n_namesz)));
    if (note.n_type == NT_GNU_BUILD_ID) {
      std::string digits;
      for (const unsigned char byte : notes.substr(0, note.n_descsz)) {
        digits += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
      }
      return digits;
    }
    notes.remove_prefix(std::min(notes.size(), padded(note.n_descsz)));
  }
  return "";
}

// Those with which we, cuBLAS, cuDNN or NCCL choose other algorithms, and so may give other bits.
std::string cuda_variables() {
  std::vector<std::string> settings;
  for (const char* name :
       {"COPPICE_CONV_ALGORITHMS", "COPPICE_CONV_MATH", "COPPICE_CONV_WORKSPACE_MB",
        "CUBLAS_EMULATE_DOUBLE_PRECISION", "CUBLAS_EMULATE_SINGLE_PRECISION",
        "CUBLAS_EMULATION_STRATEGY", "CUBLAS_FIXEDPOINT_EMULATION_MANTISSA_BIT_COUNT",
        "CUBLAS_WORKSPACE_CONFIG", "CUDNN_CONV_WSCAP_DBG", "CUDNN_ERRATA_JSON_FILE", "NCCL_ALGO",
        "NCCL_PROTO"}) {
    if (const char* value = std::getenv(name)) {
      settings.push_back(fmt::format("{}={}", name, value));
    }
  }
  return settings.empty() ? "none" : join(settings, " ");
}

void add_gpus(Facts& facts) {
  const CudaSurvey& survey = survey_gpus();
  facts.emplace_back("nvidia_driver",
                     survey.driver_version.empty() ? "none" : "for CUDA " + survey.driver_version);
  if (survey.cards.empty()) facts.emplace_back("gpus", "none");
  for (size_t gpu = 0; gpu < survey.cards.size(); ++gpu) {
    const CudaCard& card = survey.cards[gpu];
    facts.emplace_back(fmt::format("gpu_{}", gpu),
                       fmt::format("{}, sm_{}, {}, at {}", card.name, card.compute_capability,
                                   readable_bytes(card.memory_bytes), card.pci_bus_id));
  }
}

}  // namespace

Facts machine_facts(const Options& options) {
  utsname system{};
  uname(&system);
  Facts facts = {{"processor", processor_name()},
                 {"instruction_set", to_string(best_instruction_set())},
                 {"usable_cores", std::to_string(dist::usable_cores())},
                 {"memory", readable_bytes(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))},
                 {"memory_limit", memory_limit()},
                 {"shared_memory", shared_memory()},
                 {"system", fmt::format("{} {}", system.sysname, system.release)}};
  if (options.uses_gpus()) add_gpus(facts);
  // Across machines, an all-reduce goes within each first.
  const auto member = dist::Membership::from_environment();
  const bool follows_layout = member && !member->is_on_one_machine() && !options.shards &&
                              options.collectives == Collectives::kNative;
  facts.emplace_back("ranks_summed_first",
                     follows_layout ? std::to_string(member->local_size) : "all");
  return facts;
}

Facts library_facts(const Options& options) {
  Facts facts = {{"compiler", __VERSION__}, {"onednn", onednn_version()}};
  if (const std::string mpi = dist::mpi_version(); !mpi.empty()) facts.emplace_back("mpi", mpi);
  if (!options.uses_gpus()) return facts;
  const CudaSurvey& survey = survey_gpus();
  facts.insert(facts.end(), {{"cuda_runtime", survey.runtime_version},
                             {"cublas", survey.cublas_version},
                             {"cudnn", survey.cudnn_version},
                             {"nccl", dist::nccl_version()},
                             {"cuda_variables", cuda_variables()}});
  std::erase_if(facts, [](const auto& fact) { return fact.second.empty(); });
  return facts;
}

std::string build_id() {
  std::string digits;
  // The first object that is listed is the program itself.
  const auto read_notes = [](dl_phdr_info* program, size_t, void* result) {
    for (const ElfW(Phdr) & segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
      const auto* start = reinterpret_cast<const char*>(program->dlpi_addr + segment.p_vaddr);
      *static_cast<std::string*>(result) += build_id_in({start, segment.p_memsz});
    }
    return 1;
  };
  dl_iterate_phdr(read_notes, &digits);
  return digits;
}

std::string describe_job(const Options& options, const std::string& device_name) {
  const int64_t ranks = *options.ranks;
  const int64_t least = options.batch_size / ranks;
  const std::string each = options.batch_size % ranks == 0
                               ? std::to_string(least)
                               : fmt::format("{} or {}", least, least + 1);
  const std::string where =
      options.uses_gpus()
          ? fmt::format(" on {}{}", device_name,
                        ranks > 1 ? fmt::format(" and {} more", ranks - 1) : "")
          : fmt::format(" of {} on {}", counted(*options.threads, "thread"), device_name);
  return fmt::format("{}{}; batch {} ({} a rank), {}", counted(ranks, "rank"), where,
                     options.batch_size, each, options.precision);
}

}  // namespace coppice::app
