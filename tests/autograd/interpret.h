#pragma once

#include <vector>

#include "autograd/graph.h"

namespace coppice::test {

// Runs a graph that has no parameters on other inputs, and returns its first output.
Variable interpret(const Graph& graph, const std::vector<Variable>& inputs);

}  // namespace coppice::test
