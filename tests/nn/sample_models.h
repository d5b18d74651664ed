#pragma once

#include <cstdint>
#include <memory>

#include "nn/module.h"

namespace coppice::test {

// For images [N, 3, 6, 6]. It joins, at random, every kind of step whose channels can be cut.
std::unique_ptr<nn::Module> random_model(uint64_t seed);

// Initialises it with values that no mistake can hide behind: no zero bias, and no unit variance.
void initialize_unevenly(nn::Module& model, Runtime& runtime, DType dtype = DType::kFloat32);

}  // namespace coppice::test
