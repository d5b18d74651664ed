#pragma once

#include <cstdint>
#include <vector>

#include "tensor/backend/view.h"

// The views of one elementwise kernel share a shape, and may have any strides: an input that is
// broadcast has a stride of 0. An output may be the very same view as an input.
namespace coppice::kernel {

class ElementwiseKernels;

// Converts between any two dtypes as static_cast does; to bf16, by way of fp32. Values that the
// target cannot hold are the caller's to avoid.
struct Copy {
  using Family = ElementwiseKernels;
  View input;
  View output;
};

// Copies that may share one launch, and so run in any order. No output overlaps another view.
struct CopyMany {
  using Family = ElementwiseKernels;
  std::vector<Copy> copies;
};

// Any dtype.
struct Fill {
  using Family = ElementwiseKernels;
  double value;
  View output;
};

// Their maths is in scalar_math.h. The last four use `alpha`.
enum class UnaryOp {
  kAbs,
  kExp,
  kLog,
  kSqrt,
  kTanh,
  kSigmoid,
  kRelu,
  kGelu,
  kRelu6,
  kSilu,
  kHardswish,
  kHardsigmoid,
  kSoftplus,
  kLeakyRelu,
  kPow,
  kScale,
  kShift
};

// One floating dtype.
struct Unary {
  using Family = ElementwiseKernels;
  UnaryOp op;
  double alpha = 0;
  View input;
  View output;
};

// Whether the op's derivative is written in terms of its output rather than its input.
constexpr bool saves_output(UnaryOp op) {
  return op == UnaryOp::kExp || op == UnaryOp::kSqrt || op == UnaryOp::kTanh ||
         op == UnaryOp::kSigmoid || op == UnaryOp::kRelu || op == UnaryOp::kRelu6;
}

// One floating dtype. `saved` is the forward output or input, as saves_output() says.
struct UnaryBackward {
  using Family = ElementwiseKernels;
  UnaryOp op;
  double alpha = 0;
  View grad_output;
  View saved;
  View grad_input;
};

// kMaximum and kMinimum pass a NaN on.
enum class BinaryOp { kAdd, kSubtract, kMultiply, kDivide, kMaximum, kMinimum };

// One dtype: floating, or int64 for any op but kDivide. kAdd also takes any mix of bf16 and fp32.
struct Binary {
  using Family = ElementwiseKernels;
  BinaryOp op;
  View a;
  View b;
  View output;
};

enum class CompareOp { kEqual, kLess, kLessOrEqual };

// `a` and `b` have one dtype, floating or int64; `output` is bool.
struct Compare {
  using Family = ElementwiseKernels;
  CompareOp op;
  View a;
  View b;
  View output;
};

// output = condition ? a : b. `condition` is bool; the others have any one dtype. Either `a` or `b`
// may be left out, and is then 0.
struct Select {
  using Family = ElementwiseKernels;
  View condition;
  View a;
  View b;
  View output;
};

// Zeroes the elements that dropout_keeps() rejects, and scales the rest by 1 / (1 - probability).
// `input` and `output` are floating, row-major [samples, features]. `position` is int64 [2]: a
// random key, and the place of row 0 in the epoch. The kernel is its own backward.
struct Dropout {
  using Family = ElementwiseKernels;
  double probability;  // In [0, 1).
  uint64_t layer_key;
  View position;
  View input;
  View output;
};

// Fills `output`, fp32 [samples, features], with normal_at(). The rest is as for Dropout.
struct RandomNormal {
  using Family = ElementwiseKernels;
  uint64_t layer_key;
  View position;
  View output;
};

// output = (input - center) * slope + shift, plus other * scale if `other` is given. `input`,
// `other` and `output` are row-major [outer, n, inner] of one floating dtype. The rest are
// [outer, inner] of its accumulator's.
struct ColumnAffine {
  using Family = ElementwiseKernels;
  View input;
  View center;
  View slope;
  View shift;
  View other;
  View scale;
  View output;
};

// Shifts and mirrors images, gives (pixel / 255 - mean) / deviation, rounded to fp32 after each
// operation, and sets a rectangle of each to 0. Images are channels-last, and no view has gaps.
struct StandardizePixels {
  using Family = ElementwiseKernels;
  View input;  // uint8 [N, C, H, W]
  // Optional, int64 [N, 3]: the row and column that become the first, and whether to mirror the
  // result. What comes from outside the input is black.
  View shifts;
  View erased;     // Optional, int64 [N, 4]: top, left, height and width.
  View mean;       // fp32 [C]
  View deviation;  // The same.
  View output;     // fp32 or bf16
};

class ElementwiseKernels {
 public:
  virtual ~ElementwiseKernels() = default;
  virtual void run(const Copy& call) = 0;
  virtual void run(const CopyMany& call) {
    for (const Copy& copy : call.copies) run(copy);
  }
  virtual void run(const Fill& call) = 0;
  virtual void run(const Unary& call) = 0;
  virtual void run(const UnaryBackward& call) = 0;
  virtual void run(const Binary& call) = 0;
  virtual void run(const Compare& call) = 0;
  virtual void run(const Select& call) = 0;
  virtual void run(const Dropout& call) = 0;
  virtual void run(const RandomNormal& call) = 0;
  virtual void run(const ColumnAffine& call) = 0;
  virtual void run(const StandardizePixels& call) = 0;
};

}  // namespace coppice::kernel
