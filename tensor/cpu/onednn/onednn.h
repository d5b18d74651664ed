#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>

#include "base/ledger.h"
#include "tensor/cpu/kernels/conv_algorithm.h"

// All that we ask of oneDNN, in fp32 and on the calling thread alone: its own threading would make
// the bits depend on the number of threads.
namespace coppice::cpu::onednn {

std::string version();

// Keeps ONEDNN_MAX_CPU_ISA and ONEDNN_CPU_ISA_HINTS from choosing other kernels, which would give
// other bits. Call it before anything else here.
void ignore_environment();

struct Matrix {
  const float* data;
  bool is_transposed;
  int64_t leading;  // From one row to the next; if transposed, from one column to the next.
};

// c [m, n] = a [m, k] x b [k, n]. None of the sizes is 0.
void gemm(int64_t m, int64_t n, int64_t k, const Matrix& a, const Matrix& b, float* c,
          int64_t c_leading);

// One tile of a convolution. Images are channels-last with no gaps.
struct ConvProblem {
  auto operator<=>(const ConvProblem&) const = default;

  Pass pass;
  int64_t images;
  int64_t in_channels;
  int64_t out_channels;
  // The plain weights may be a slice of wider ones, which have this many input channels a group.
  int64_t weight_pitch;
  int64_t groups;
  // Pairs of height and width.
  std::array<int64_t, 2> input;
  std::array<int64_t, 2> output;
  std::array<int64_t, 2> kernel;
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> padding;
  std::array<int64_t, 2> dilation;
};

// Code generated for one problem. Weights pass through a packed layout of oneDNN's choosing.
// Any number of threads may use a plan at once, each with its own workspace.
class ConvPlan {
 public:
  // With `packed_like`, it packs weights as that plan does.
  ConvPlan(const Ledger& ledger, const ConvProblem& problem, const ConvPlan* packed_like);
  ~ConvPlan();

  int64_t packed_floats() const;
  int64_t workspace_floats() const;

  // From plain weights to packed ones; in kBackwardWeight, from packed gradients to plain ones.
  void repack(const float* from, float* to) const;
  // Writes the operand that its pass computes, and reads the other two.
  void run(float* input, float* packed_weight, float* output, float* workspace) const;

 private:
  struct Primitives;
  std::unique_ptr<Primitives> primitives_;
  Ledger::Entry entry_;
};

// Suits every convolution.
std::unique_ptr<ConvAlgorithm> make_convolution(Context& context);

}  // namespace coppice::cpu::onednn
