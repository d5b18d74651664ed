#pragma once

#include <functional>
#include <memory>

#include "tensor/backend/device.h"

struct CUstream_st;  // A cudaStream_t points to one.

// For code that queues CUDA work of its own, such as a transport over NCCL. Each function throws an
// Error if its argument belongs to another kind of device.
namespace coppice::cuda {

// Queue work on it from inside Stream::submit(), which makes the device current. During a capture,
// that work becomes part of the graph.
CUstream_st* native_stream(Stream& stream);

int ordinal_of(Device& device);

// Has `check` polled during every host wait for the device, for as long as the result lives. To end
// a wait that would never end, it aborts its work on the device and throws. It must not wait for
// the device, or add a check.
[[nodiscard]] std::shared_ptr<const void> watch_health(Device& device, std::function<void()> check);

}  // namespace coppice::cuda
