#pragma once

#include <optional>
#include <string>

#include "apps/options/options.h"
#include "nn/module.h"
#include "nn/prune/sparse_state.h"

namespace coppice::app {

// The last layer of a model and of a file, when they are for different numbers of classes.
struct OtherHead {
  std::string layer;  // "fc"
  int64_t classes;    // The file's.
};

// A file in any form, and if it is a level's, the masks beside it.
nn::SparseState open_weights(Runtime& runtime, const std::string& path);

// Loads a state dict as we, timm, torchvision or (of a ViT) transformers save one, and its
// masks with it. A head for another number of classes is returned instead, and the model keeps its
// own. Throws an InputError that names any other tensor that is missing or does not fit.
std::optional<OtherHead> load_weights(nn::Module& model, const std::string& path, int64_t classes);

// Replaces the masks that the file has, and zeroes what they prune.
void load_mask_file(const nn::Module& model, const std::string& path);

// --weights and --masks, where they are given.
std::optional<OtherHead> load_starting_point(nn::Module& model, const Options& options,
                                             int64_t classes);

}  // namespace coppice::app
