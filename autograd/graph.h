#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "autograd/variable.h"
#include "base/error.h"

namespace coppice {

// One for each function of ops.h. Its inputs are the function's tensor arguments, in their order,
// and the comments list its attributes. Axes count from 0. Sizes in two dimensions are a Shape,
// {height, width}. Later versions may add kinds anywhere in the list.
enum class OpKind {
  kUnknown,  // Made by record_op(), or by a view or a change in place outside any op.
  // Any input of these may be a plain number. -x is a multiplication by -1.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
  kPow,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kWhere,
  kClamp,

  kAbs,
  kExp,
  kLog,
  kSqrt,
  kCast,  // To the dtype of its output.
  kRelu,
  kLeakyRelu,  // negative_slope
  kGelu,
  kRelu6,
  kSilu,
  kHardswish,
  kHardsigmoid,
  kSigmoid,
  kTanh,
  kSoftmax,     // axis
  kLogSoftmax,  // axis
  kDropout,     // probability

  kArange,  // start, end, step: all int64_t, or all double
  kRandn,   // shape

  kSum,       // axes, keepdim
  kMean,      // axes, keepdim
  kVariance,  // axes, keepdim, correction
  kMax,       // axes, keepdim
  kMin,       // axes, keepdim
  kArgmax,    // axes, keepdim
  kArgmin,    // axes, keepdim
  kCumsum,    // axis
  kTopk,      // axis, k, largest. For sort() too. It gives the indices, and a kGather the values.

  kReshape,      // shape, as it was given: it may hold a -1
  kFlatten,      // first, last
  kPermute,      // axes
  kTranspose,    // first, second
  kSqueeze,      // axis
  kUnsqueeze,    // axis
  kExpand,       // shape
  kCat,          // axis
  kStack,        // axis
  kPad,          // padding, mode ("constant", "reflect", "replicate" or "circular"), value
  kSlice,        // axis, begin, end, step
  kSelect,       // axis, index, as it was given: it may count from the end
  kIndexSelect,  // axis
  kGather,       // axis
  kScatter,      // axis. Its source may be a plain number.
  kEmbedding,

  kMatmul,
  kLinear,
  kConv2d,           // stride, padding, dilation, groups
  kConvTranspose2d,  // stride, padding, output_padding, dilation, groups
  kMaxPool2d,        // window, stride, padding
  kAvgPool2d,        // window, stride, padding
  kGlobalAvgPool2d,
  kInterpolate,         // scale_factor (0 if a size was given), mode ("nearest" or "bilinear"),
                        // align_corners
  kBatchNorm,           // training, momentum, epsilon, relu. Its sixth input is the fused residual.
  kLayerNorm,           // epsilon
  kGroupNorm,           // group_width (the channels in each group), epsilon
  kAttention,           // is_causal. Its fourth input is the mask.
  kSelfAttention,       // heads, is_causal. Its second input is the mask.
  kCrossEntropy,        // reduction ("mean", "sum" or "none"), label_smoothing, ignore_index
  kMseLoss,             // reduction
  kL1Loss,              // reduction
  kBinaryCrossEntropy,  // reduction
  kBinaryCrossEntropyWithLogits,  // reduction
  kLabelRank,
};

// "conv2d"
const char* to_string(OpKind kind);

// What a forward pass did, as torch.fx records it: the ops that ran, in order, and the values that
// passed between them. An op that is made of other ops appears once, as it was called.
//
// It holds its constants, and no other tensor. Destroy it before the runtime.
struct Graph {
  using Id = int64_t;  // A place in `values` or in `ops`.
  static constexpr Id kNone = -1;
  using Attribute = std::variant<bool, int64_t, double, Shape, std::string>;

  struct Value {
    enum class Source {
      kInput,
      kParameter,
      kBuffer,
      kConstant,  // Any other tensor that no op made. So is a clone() or other copy by Tensor.
      kNumber,    // A plain number, as in x * 2.
      kResult,
    };

    // Whether the two are equal numbers or equal constants, or neither is one.
    bool has_same_constant_as(const Value& other) const;

    Source source;
    Shape shape;
    DType dtype;
    std::string name;     // Of a parameter or a buffer, as in the state dict.
    Id producer = kNone;  // The op that made a result.
    Tensor constant;
    double number = 0;
  };

  struct Op {
    // Throws if the op has no attribute of this name and type.
    template <class T>
    const T& attribute(const std::string& key) const {
      const auto found = attributes.find(key);
      const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
      if (value == nullptr) fail(name, ": has no attribute '", key, "' of that type");
      return *value;
    }

    OpKind kind;
    std::string name;    // That of its kind, or the one given to record_op().
    std::string module;  // The innermost that was running: "layer1.0.conv1", or "" for the root.
    std::vector<Id> inputs;  // kNone for an operand left out, such as a bias.
    Id output = kNone;
    std::map<std::string, Attribute> attributes;
    // If the result given to record_op() is a value of this graph, that value. The ops that made it
    // come before this one.
    Id computed_as = kNone;
  };

  std::vector<Value> values;  // With every parameter and buffer of the modules that ran.
  std::vector<Op> ops;
  std::vector<Id> inputs;
  std::vector<Id> outputs;
};

// Calls `function` once, and records its ops. They really run, and compute what they would without
// it, in any mode: under NoGrad too. Ops that a backward pass calls are left out. Control flow is
// not recorded, so the graph is that of these inputs. For a module, see nn::trace_graph().
Graph trace_graph(
    const std::function<std::vector<Variable>(const std::vector<Variable>&)>& function,
    const std::vector<Variable>& inputs);

// One line for each op. %3 is values[3].
std::string to_string(const Graph& graph);
std::ostream& operator<<(std::ostream& out, const Graph& graph);

}  // namespace coppice
