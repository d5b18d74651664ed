#pragma once

#include <map>
#include <string>

#include "tensor/named_tensors.h"

namespace coppice {

class ByteSink;

// Texts that go into the file's header.
using SafetensorsMetadata = std::map<std::string, std::string>;

// The bytes of a safetensors file. They depend only on names, dtypes, shapes and values: elements
// are written in row-major order, as PyTorch expects, whatever the layout in memory. The metadata
// also gets "format": "pt" and "coppice_format": "1". Waits for the device.
std::string encode_safetensors(const NamedTensors& tensors, SafetensorsMetadata metadata = {});

// Replaces the file atomically.
void save_safetensors(const std::string& path, const NamedTensors& tensors,
                      SafetensorsMetadata metadata = {});

// Reads a file from any writer into row-major tensors, counted as Purpose::kSnapshots. fp16 is
// widened to fp32, and 8, 16 and 32-bit signed integers to int64. Throws InputError for a damaged
// file, a file from a newer Coppice, or one past these limits: 64 GiB in all, a header of 16 MiB,
// JSON nested 8 deep, kMaxRank axes.
NamedTensors load_safetensors(Runtime& runtime, const std::string& path);

// The rest keep one tensor in memory at a time.

// Gives `sink` the bytes of encode_safetensors(): the header first, in one piece. With a null sink
// it only gets the tensors, in the same order, as ranks must whose get() is a collective.
void write_safetensors(ByteSink* sink, const LazyTensors& tensors,
                       SafetensorsMetadata metadata = {});

// Checks the header now, and reads a tensor when it is asked for. The file stays open until then.
LazyTensors open_safetensors(Runtime& runtime, const std::string& path);

}  // namespace coppice
