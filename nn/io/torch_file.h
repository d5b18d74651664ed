#pragma once

#include <map>
#include <string>

#include "tensor/named_tensors.h"

// The files of torch.save. docs/formats.md has the limits on what is read.
namespace coppice::nn {

// The tensors of one dict, or the state dict of one module.
struct TorchDict {
  LazyTensors tensors;
  std::string fault;  // If it has a tensor that cannot be read: why, and what to do about it.
};

// By its first bytes. It is true of any zip file or pickle, which open_torch_file() then names.
bool is_torch_file(const std::string& path);

// Every dict that has tensors, by the keys that lead to it: "" for the file's own, "model" or
// "ema.module". Other objects are passed over, and none of their code runs. Dtypes are widened as
// a safetensors file's are. Throws InputError, now or from a get(), for a damaged file.
std::map<std::string, TorchDict> open_torch_file(Runtime& runtime, const std::string& path);

// What a trainer stored beside the tensors: the texts and numbers of a checkpoint, its `args` and
// its `hyper_parameters`, by names such as "args.model". A flag is 0 or 1, and a list "[0, 1]".
std::map<std::string, std::string> settings_in_torch_file(const std::string& path);

// A state dict that torch.load(weights_only=True) takes. PyTorch ignores the card.
std::string encode_torch_file(const LazyTensors& tensors, const std::string& card);

// The card that encode_torch_file() was given, or "" for anybody else's file.
std::string card_in_torch_file(const std::string& path);

}  // namespace coppice::nn
