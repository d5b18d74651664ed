#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "nn/prune/criteria.h"

// Dynamic sparse training: each layer keeps its count of weights, but their places change.
namespace coppice::nn {

// |dL/dw| on one batch. Growing by it is RigL (Evci et al., 2020), and growing by
// random_criterion() is SET (Mocanu et al., 2018).
std::unique_ptr<Criterion> gradient_criterion();

// In each layer, drops `fraction` of the live weights, rounded down: those of least magnitude. It
// then grows as many where `growth` scores highest, among all places that were not kept. A new
// weight starts at zero, and one that comes straight back keeps its value. Returns how many are
// new. Dense, frozen and `excluded` layers are left alone, as are those that get no score.
//
// Scoring::compute_gradients runs under set_dense_grad(true), and only if a layer can change. Ranks
// that hold equal weights choose equal masks; under FSDP it is a collective.
int64_t regrow(Criterion& growth, Scoring scoring, double fraction,
               const std::vector<std::string>& excluded = {});

// The fraction to move when `progress`, from 0 to 1, of the regrowing is done. It falls from
// `first` to 0 along a cosine.
double cosine_fraction(double first, double progress);

}  // namespace coppice::nn
