#pragma once

#include <functional>

#include "dist/collectives/process_group.h"

namespace coppice::dist {

// Called once backward is over: waits for what a hook started, and leaves the result in place.
using FinishSum = std::function<void()>;

// As PyTorch's register_comm_hook: replaces a bucket's all-reduce, while backward goes on.
// `gradients` is flat, and holds this rank's gradients, already weighted by its share of the batch,
// with zeros in the gaps. It is to be replaced by the ranks' sum or an estimate of it, which must
// be the same on every rank.
//
// Each step calls it for buckets 0, 1, ... in turn, and a bucket's size and layout never change, so
// a hook may keep state for each. A captured step repeats the hook's kernels and collectives, but
// not its host code. A group of one has nothing to sum, and calls no hook.
//
// With DataParallelOptions::live_only, a bucket with pruned weights holds only the live gradients,
// perhaps none, and no gaps. Its layout then lasts until a mask changes.
//
// A hook that needs its parameters' shapes, or state that is saved, is a Compressor.
using CommunicationHook =
    std::function<FinishSum(ProcessGroup& group, const Tensor& gradients, int bucket)>;

// What DataParallel does without a hook.
FinishSum all_reduce_hook(ProcessGroup& group, const Tensor& gradients, int bucket);

// Sends half the bytes. Each rank's gradients are rounded to bf16 and so is the result, but the sum
// between is in fp32: the error does not grow with the ranks, as it would in a ring of bf16.
FinishSum bf16_compression_hook(ProcessGroup& group, const Tensor& gradients, int bucket);

}  // namespace coppice::dist
