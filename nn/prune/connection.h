#pragma once

#include <functional>
#include <memory>

#include "nn/module.h"

namespace coppice::nn {

// Whether the masks leave a path from the model's input to its output. If some layer is thin enough
// to raise the question, a twin with the same masks and positive weights is run on a few inputs of
// `sample_shape`, to see whether its output moves. Under FSDP it is a collective.
bool is_connected(const Module& model, const std::function<std::unique_ptr<Module>()>& declare_twin,
                  const Shape& sample_shape);

}  // namespace coppice::nn
