#pragma once

#include "autograd/variable.h"

// Losses of bf16 are computed and returned in fp32. Labels are int64 or uint8 [rows].
namespace coppice {

// Unlike PyTorch's NaN, the mean loss of no elements is 0: a rank's shard may be empty.
enum class Reduction { kMean, kSum, kNone };

// Of `logits` [rows, classes]. `targets` are labels, or floating probabilities [rows, classes] such
// as mixup makes. A label outside the classes is an Error. `label_smoothing`, in [0, 1], is the
// share of each target that is spread evenly over all classes.
Variable cross_entropy(const Variable& logits, const Variable& targets,
                       Reduction reduction = Reduction::kMean, double label_smoothing = 0);

// The shapes must be equal, because broadcasting here is nearly always a mistake.
Variable mse_loss(const Variable& prediction, const Variable& target,
                  Reduction reduction = Reduction::kMean);

// How many classes of `scores` [rows, classes] come before each label, as int64 [rows], so that
// sum(label_rank(scores, labels) < k) counts the top-k hits. Of equal scores, the lower class comes
// first. A NaN never makes a hit.
Variable label_rank(const Variable& scores, const Variable& labels);

}  // namespace coppice
