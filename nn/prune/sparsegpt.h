#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "autograd/graph.h"
#include "nn/prune/prune.h"

// SparseGPT (Frantar and Alistarh, 2023), for one convolution or linear layer: it prunes the
// weights input by input, and moves the later ones so that the layer's outputs change least.
namespace coppice::nn {

// H = X X^T, where X has a column for each patch that the layer's filters see. Each group of a
// convolution has its own.
class InputHessian {
 public:
  // H takes 2 n^2 bytes, and its factors n^3 / 3 operations.
  static constexpr int64_t kMostInputs = 8192;

  // `op` uses a weight of this shape.
  InputHessian(Runtime& runtime, const Graph::Op& op, const Shape& weight,
               const std::optional<Pattern>& pattern);

  void add(const Graph::Op& op, const Tensor& input);
  // H is symmetric, so each block of its rows is kept only up to the diagonal, as
  // [groups, rows, columns]. The strips of several ranks add up.
  const std::vector<Tensor>& strips() const { return strips_; }

 private:
  friend class Reconstruction;

  Shape filter_;  // [inputs of a group, height, width]
  std::optional<Pattern> pattern_;
  std::vector<Tensor> strips_;
};

// The factors of a Hessian, which serve for any sparsity. They are kept on the host.
class Reconstruction {
 public:
  // Throws if the inputs were not finite.
  explicit Reconstruction(InputHessian hessian);

  // Both masks and the weight are whole. `mask` comes in with the number of weights to keep, in the
  // layer or in each group of the pattern, and goes out with the choice, which is among `live`.
  void prune(const Tensor& weight, const Tensor& live, const Tensor& mask) const;

 private:
  // For each group, one after another.
  struct Block {
    Range inputs;
    // The paper's Cholesky factor of H^-1, within the block.
    std::vector<float> factor;
    // [inputs, earlier inputs]: how far each weight moves to make up for a loss in an earlier one.
    std::vector<float> compensation;
  };

  int64_t groups_;
  std::optional<Pattern> pattern_;
  std::vector<Block> blocks_;
};

}  // namespace coppice::nn
