#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "apps/trainer/run_state.h"
#include "tensor/safetensors_header.h"

// A checkpoint is one safetensors file, whose metadata holds the run's state and a checksum of the
// whole. docs/formats.md lists the keys.
namespace coppice::app {

inline constexpr int64_t kCheckpointFormat = 1;

struct Checkpoint {
  // Overwrites each tensor with the stored one of its name. Throws InputError if there is none of
  // that dtype and shape.
  void restore(const NamedTensors& tensors) const;

  std::string path;  // For messages.
  RunOrigin origin;
  RunState state;
  SafetensorsContent content;  // Points into the bytes that were parsed.
};

// `other_tensors` are safetensors files from the other ranks. Of equal names, the first is kept.
std::string encode_checkpoint(const RunOrigin& origin, const RunState& state,
                              const NamedTensors& tensors,
                              const std::vector<std::string>& other_tensors = {});

// Safe on any bytes: it throws InputError unless they are a whole checkpoint of a known format.
Checkpoint parse_checkpoint(const std::string& path, std::string_view bytes);

bool has_right_checksum(std::string_view bytes);
// Makes that so, if the bytes have a place for one. A fuzzer needs it to get past the check.
void seal_checkpoint(std::string& bytes);

}  // namespace coppice::app
