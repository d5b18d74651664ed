#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace coppice::app {

// The devices and processes of a job.
struct MachineArea {
  std::string devices = "cpu";
  std::optional<int64_t> ranks;
  std::optional<int64_t> threads;
  std::string precision = "fp32";
  std::string transport = "auto";
  std::string collectives = "native";
  std::string interface;
  std::string link;
  int64_t max_restarts = 0;
  bool tf32 = false;
  bool time_convolutions = false;
};

}  // namespace coppice::app
