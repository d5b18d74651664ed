#pragma once

#include <optional>
#include <string>

#include "apps/cli/options.h"
#include "apps/run/checkpoint_format.h"
#include "apps/run/model_card.h"
#include "apps/run/weights_fit.h"
#include "nn/module.h"
#include "nn/prune/sparse_state.h"

namespace coppice::app {

// That of --weights. It is blank without them.
ModelCard card_of(const ModelOptions& options);

// A file in any form. Its masks are its own, or those that its card tells, or if it is a level's,
// those beside it.
nn::SparseState open_weights(Runtime& runtime, const std::string& path);

// Those of a file of masks, or of weights that have some.
LazyTensors open_masks(Runtime& runtime, const std::string& path);

// As open_weights(), but a plainly pruned file with no masks gets them from its zeros.
nn::SparseState open_pruned_weights(Runtime& runtime, const std::string& path);

// Of the layers that `excluded` leaves.
double sparsity_in(const nn::SparseState& state, const std::vector<std::string>& excluded);

// Those of the file's tensors, under the model's names.
nn::Shapes shapes_in(const nn::Module& model, const std::string& path);

// What load_weights() would do. Only the answer's shapes may be used, not its tensors.
Fit fit_of(const nn::Module& model, const std::string& path, Head head);

struct WeightLoading {
  bool has_new_head = false;  // Even if the file's is for as many classes.
  bool takes_zeros_for_masks = true;
};

// Loads a state dict and its masks, as fit_to() makes them fit. A head for other classes, or one
// that the file lacks, is returned instead, and the model keeps its own. Throws an InputError that
// names any other tensor that is missing or does not fit.
std::optional<OtherHead> load_weights(nn::Module& model, const std::string& path, int64_t classes,
                                      const WeightLoading& how = {});

// Replaces the masks that the file has, and zeroes what they prune.
void load_mask_file(const nn::Module& model, const std::string& path);

// A bias or a norm has a mask only if a file gave it one. These two make room for such masks: for
// those that --masks-of will bring, and for a checkpoint's. The latter returns `tensors`, which are
// to be restored from it, with just those of them that it has.
void reserve_followed_masks(const nn::Module& model, const Options& options);
NamedTensors with_masks_of(const Checkpoint& checkpoint, NamedTensors tensors,
                           const nn::Module& model);

// --weights and --masks, where they are given.
std::optional<OtherHead> load_starting_point(nn::Module& model, const ModelOptions& options,
                                             Head head);

// A line for each thing that it does to them. `model` may be only declared.
std::vector<std::string> notes_on_starting_point(const nn::Module& model,
                                                 const ModelOptions& options, Head head);

}  // namespace coppice::app
