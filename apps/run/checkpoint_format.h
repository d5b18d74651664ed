#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "apps/run/run_state.h"
#include "base/file.h"
#include "tensor/named_tensors.h"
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
  SafetensorsContent content;  // Reads from the bytes that were parsed.
};

// Takes one tensor at a time. For a null sink, see write_safetensors().
void write_checkpoint(ByteSink* sink, const RunOrigin& origin, const RunState& state,
                      const LazyTensors& tensors);
std::string encode_checkpoint(const RunOrigin& origin, const RunState& state,
                              const NamedTensors& tensors);

// Safe on any bytes: it throws InputError unless they are a whole checkpoint of a known format.
Checkpoint parse_checkpoint(const std::string& path, const ByteSource& bytes);
// The same for bytes that have passed that already. It reads only the header.
Checkpoint parse_verified_checkpoint(const std::string& path, const ByteSource& bytes);

bool has_right_checksum(const ByteSource& bytes);
// Makes that so, if the bytes have a place for one. A fuzzer needs it to get past the check.
void seal_checkpoint(std::string& bytes);

}  // namespace coppice::app
