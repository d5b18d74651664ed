#include "apps/commands/machine.h"

#include <sys/utsname.h>
#include <unistd.h>

#include "base/text.h"
#include "dist/launch/cores.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

std::string counted(int64_t count, const char* noun) {
  return concat_text(count, ' ', noun, count == 1 ? "" : "s");
}

}  // namespace

Facts machine_facts() {
  utsname system{};
  uname(&system);
  return {{"processor", processor_name()},
          {"instruction_set", to_string(best_instruction_set())},
          {"usable_cores", std::to_string(dist::usable_cores())},
          {"memory", readable_bytes(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))},
          {"system", concat_text(system.sysname, ' ', system.release)}};
}

Facts library_facts() { return {{"compiler", __VERSION__}, {"onednn", onednn_version()}}; }

std::string describe_job(const Options& options, const std::string& device_name) {
  const int64_t ranks = *options.ranks;
  const int64_t least = options.batch_size / ranks;
  const std::string each = options.batch_size % ranks == 0 ? std::to_string(least)
                                                           : concat_text(least, " or ", least + 1);
  return concat_text(counted(ranks, "rank"), " of ", counted(*options.threads, "thread"), " on ",
                     device_name, "; batch ", options.batch_size, " (", each, " a rank), ",
                     options.precision);
}

}  // namespace coppice::app
