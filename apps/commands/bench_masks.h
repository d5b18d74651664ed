#pragma once

#include "nn/module.h"
#include "tensor/random.h"

namespace coppice::app {

// Redraws the prunable weights with the sizes that training would give them, so that pruning by
// magnitude leaves each layer about as dense as in a real run. Fresh weights would not do: they are
// bounded, or nearly so, and one threshold for all layers empties the widest.
void imitate_trained_weights(const nn::Module& model, RandomKey key);

}  // namespace coppice::app
