#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace coppice::app {

// Ways to train with less memory on each rank.
struct ShardingArea {
  bool uses_fsdp() const { return parallel == "fsdp"; }

  bool checkpoint_activations = false;
  std::string parallel = "ddp";
  std::optional<int64_t> fsdp_unit_size;
  std::string fsdp_parameters = "auto";
  std::string fsdp_reduction = "fp32";
};

}  // namespace coppice::app
