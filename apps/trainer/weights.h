#pragma once

#include <optional>
#include <string>

#include "nn/module.h"

namespace coppice::app {

// The last layer of a model and of a file, when they are for different numbers of classes.
struct OtherHead {
  std::string layer;  // "fc"
  int64_t classes;    // The file's.
};

// Loads a state dict as we, timm, torchvision or (of a ViT) transformers save one, and a level's
// masks with it. A head for another number of classes is returned instead, and the model keeps its
// own. Throws an InputError that names any other tensor that is missing or does not fit.
std::optional<OtherHead> load_weights(nn::Module& model, const std::string& path, int64_t classes);

}  // namespace coppice::app
