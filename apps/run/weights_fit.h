#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/run/model_card.h"
#include "nn/module.h"
#include "nn/prune/sparse_state.h"

// How the tensors of a file become those of a model, which may be only declared.
namespace coppice::app {

// The last layer of a classifier. A task with no classes has none.
struct Head {
  int64_t classes = 0;
  bool is_new = false;  // Whether that of --weights is for other classes.
};

// The last layer of a model, as a file has it.
struct OtherHead {
  std::string layer;  // "fc"
  int64_t classes;    // The file's. It is 0 if the file lacks the layer.
};

struct Fit {
  nn::SparseState
      state;  // Under the model's names. It keeps its own values where there is no get().
  StoredNames names;
  std::optional<OtherHead> head;  // If the file has one for any number of classes, or has none.
  bool keeps_head = true;
  std::string new_stem;            // The first convolution's weight, if it is left out.
  nn::Shapes outside;              // What the file has beside the model, which is under a prefix.
  std::vector<std::string> notes;  // What was done, for the user.
  std::string advice;              // In case it does not load.
};

// Only the names change: the wrappers' go, and another library's become ours. It goes by the masks
// if there are no weights.
Fit under_own_names(const nn::SparseState& stored, const nn::Module& model,
                    const std::string& path);

// That, and then what a file may lack or have too much of. What still does not fit is left as it
// is.
Fit fit_to(const nn::SparseState& stored, const nn::Module& model, Head head,
           const std::string& path);

// Takes out of `masks` those of parameters that are never pruned, such as biases, and returns them.
LazyTensors take_other_masks(LazyTensors& masks, const nn::Module& model);

// The names that only the file has, beside those that only the model has. "" if they have the same.
std::string names_side_by_side(const Fit& fit, const nn::Module& model);

// For a file's tensors, and back.
nn::SparseState to_stored_names(const nn::SparseState& state, const StoredNames& names,
                                const std::string& path);
nn::SparseState from_stored_names(const nn::SparseState& state, const StoredNames& names,
                                  const std::string& path);

}  // namespace coppice::app
