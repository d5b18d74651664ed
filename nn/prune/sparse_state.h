#pragma once

#include <string>

#include "tensor/named_tensors.h"

// The forms in which a file holds a pruned model. docs/formats.md describes them.
namespace coppice::nn {

struct SparseState {
  LazyTensors weights;  // A state dict, with zeros where it is pruned.
  LazyTensors masks;    // bool, under their weights' names.
};

// NAME_orig and NAME_mask, as torch.nn.utils.prune leaves them.
LazyTensors in_pytorch_form(const SparseState& state);
// NAME.values, NAME.bits and NAME.shape.
LazyTensors in_compact_form(const SparseState& state);

// Takes a file's tensors in either form, or plain. Throws an InputError that starts with `source`,
// now or from a get(), if their parts do not fit together.
SparseState sparse_state_of(LazyTensors stored, const std::string& source);

// The masks of a file in either form, or of one that holds nothing else.
LazyTensors masks_in(LazyTensors stored, const std::string& source);

}  // namespace coppice::nn
