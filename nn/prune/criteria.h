#pragma once

#include <memory>

#include "nn/prune/criterion.h"

namespace coppice::nn {

// |w|
std::unique_ptr<Criterion> magnitude_criterion();

// w^2, over the sum of the squares in its layer that are as large or larger (Lee et al., 2021).
// Each layer's largest weight scores 1, so none is emptied.
std::unique_ptr<Criterion> lamp_criterion();

// Drawn from the key, the weight's name and the element's place.
std::unique_ptr<Criterion> random_criterion();

// |w dL/dw| on one batch, as a share of the sum over all weights (Lee et al., 2019).
std::unique_ptr<Criterion> snip_criterion();

// w dR/dw, where R is the sum of the outputs for an input of ones, when every value of the model is
// made positive (Tanaka et al., 2020). R overflows fp32 in a deep model, so each rank works on a
// whole copy in fp64. It takes 100 rounds.
std::unique_ptr<Criterion> synflow_criterion();

}  // namespace coppice::nn
