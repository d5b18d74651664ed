#include "autograd/node.h"

#include <utility>

namespace coppice {

// Left to itself, each node would destroy its inputs, and a long chain would overflow the stack.
Node::~Node() {
  std::vector<std::shared_ptr<Node>> doomed = std::move(inputs);
  while (!doomed.empty()) {
    const std::shared_ptr<Node> node = std::move(doomed.back());
    doomed.pop_back();
    if (node.use_count() != 1) continue;
    for (std::shared_ptr<Node>& input : node->inputs) doomed.push_back(std::move(input));
    node->inputs.clear();
  }
}

}  // namespace coppice
