#pragma once

#include <string>
#include <vector>

#include "tensor/named_tensors.h"

// What --weights and --masks name: a safetensors file, one of torch.save's, or an index of shards.
// FILE:PART is one of several models in it.
namespace coppice::app {

// A folder or a Hub name becomes its file, which may mean downloading it. Anything else stays.
std::string locate_weights(const std::string& name);

// Without its :PART.
std::string file_named_by(const std::string& path);
// That file, and its shards if it is an index.
std::vector<std::string> files_of_weights(const std::string& path);
// Of all that decides the tensors. For a plain file it is sha256sum's.
std::string digest_of_weights(const std::string& path);
// The model card as JSON, or "".
std::string card_text_in(const std::string& path);

struct StoredTensors {
  LazyTensors tensors;
  std::string note;  // Which part of a checkpoint they are, or "".
};

StoredTensors open_tensors(Runtime& runtime, const std::string& path);

// Of the parts of a file that could each be the model, the one that is not a moving average or
// that has the usual name. Throws an InputError that says how to choose if that leaves several.
std::string main_part(std::vector<std::string> parts, const std::string& path);

// "a, b, c, d and 5 more"
std::string first_few(std::vector<std::string> names);

}  // namespace coppice::app
