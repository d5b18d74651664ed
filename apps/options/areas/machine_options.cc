#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> machine_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"devices", "LIST", &Options::devices, kWithRanks | kBenchLoader, "cpu, all, or GPU numbers such as 0,1"},
    {"ranks", "N", &Options::ranks, kWithRanks,
     "Processes (default: one a GPU; on the CPU, 2 to train and 1 to evaluate or time)", 1, 256},
    {"threads", "N", &Options::threads, kWithRanks | kPack,
     "Compute threads of each rank (default: its share of the cores)", 1, 1024},
    {"precision", "fp32|bf16", &Options::precision, kAll,
     "Of activations; weights and sums stay fp32"},
    {"transport", "auto|shm|tcp|mpi", &Options::transport, kWithRanks,
     "Between CPU ranks; auto is MPI under mpirun, else shared memory on one machine, else TCP"},
    {"collectives", "native|ring", &Options::collectives, kWithRanks,
     "Over NCCL or MPI: their own, or our ring over their send and receive"},
    {"interface", "NAME", &Options::interface, kWithRanks,
     "For traffic between machines (default: the one that leads to rank 0)", 0, 0, false},
    {"link", "RATE,LATENCY", &Options::link, kWithRanks,
     "Slow the transport between CPUs down to a network's speed, such as 1gbit,200us", 0, 0, false},
    {"max-restarts", "N", &Options::max_restarts, kRuns,
     "Times to resume by itself after a rank fails", 0, 1e6, false},
    {"tf32", "", &Options::tf32, kWithModel, "Let a GPU round fp32 products' inputs to TF32"},
    {"time-convolutions", "", &Options::time_convolutions, kWithModel,
     "Let cuDNN choose by timing: faster, but the bits may differ between runs"},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
