#pragma once

#include "dist/transport/transport.h"

namespace coppice::dist {

// All-reduce by recursive doubling, for tensors so small that latency is all that counts.
//
// In round k, each rank swaps its whole sum so far with the rank whose number differs in bit k. So
// N = 2^n ranks take n steps, where the ring takes 2 (N - 1), but each sends n times the tensor.
// Any ranks beyond the largest power of two first hand their tensors to the lowest ones, and get
// the sum back at the end: two steps more. Partners add the same two numbers, so all get one
// result.
//
// `inbox` is scratch memory like `data`.
void all_reduce_by_doubling(Stream& stream, Transport& transport, int rank, int size,
                            const View& data, const View& inbox);

}  // namespace coppice::dist
