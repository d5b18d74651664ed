#pragma once

#include <memory>

#include "autograd/node.h"

namespace coppice {

// Walks the tape from `root` to the leaves, in an order fixed by the tape alone.
void run_backward(const std::shared_ptr<Node>& root, const Tensor& seed);

}  // namespace coppice
