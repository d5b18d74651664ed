#pragma once

#include <string>

#include "base/byte_stream.h"
#include "tensor/lazy_tensors.h"
#include "tensor/safetensors.h"

// safetensors.h, with one tensor in memory at a time.
namespace coppice {

// Gives `sink` the bytes of encode_safetensors(): the header first, in one piece. With a null sink
// it only gets the tensors, in the same order, as ranks must whose get() is a collective.
void write_safetensors(ByteSink* sink, const LazyTensors& tensors,
                       SafetensorsMetadata metadata = {});

// Checks the header now, and reads a tensor when it is asked for. The file stays open until then.
LazyTensors open_safetensors(Runtime& runtime, const std::string& path);

}  // namespace coppice
