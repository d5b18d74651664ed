#pragma once

#include <optional>
#include <string>

#include "tensor/runtime.h"

namespace coppice {

// Each includes those before it.
enum class InstructionSet { kSse2, kAvx2, kAvx512 };

// The widest that this processor runs.
InstructionSet best_instruction_set();
const char* to_string(InstructionSet set);

// As the processor gives it: "AMD EPYC 7B13".
std::string processor_name();
std::string onednn_version();

struct CpuOptions {
  // The calling thread included. Results have the same bits for any number.
  int threads = 1;
  // For our own kernels; by default the best. oneDNN chooses for itself.
  std::optional<InstructionSet> instruction_set;
};

// The tuned CPU back end: Runtime runtime(cpu_device({.threads = 4})).
DeviceFactory cpu_device(const CpuOptions& options = {});

}  // namespace coppice
