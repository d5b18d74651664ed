#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensor/named_tensors.h"

// Published Vision Transformers come under the names of torchvision (old and new), of timm, and of
// Hugging Face's transformers, which also keeps query, key and value apart.
namespace coppice::nn {

// For each of our names, the stored tensors that make it up, to be joined along axis 0. Names that
// are not a foreign ViT's stand for themselves.
using WeightSources = std::map<std::string, std::vector<std::string>>;
WeightSources weight_sources(const std::vector<std::string>& stored_names);

// The same tensors, as load_state_dict() wants them. `source` starts any InputError.
NamedTensors with_torchvision_names(const NamedTensors& stored, const std::string& source);

}  // namespace coppice::nn
