#include <array>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "tensor/conformance/cases.h"

namespace coppice::conformance {
namespace {

using kernel::BinaryOp;
using kernel::UnaryOp;

constexpr std::array kUnaryNames = {"abs",       "exp",         "log",      "sqrt",       "tanh",
                                    "sigmoid",   "relu",        "gelu",     "relu6",      "silu",
                                    "hardswish", "hardsigmoid", "softplus", "leaky_relu", "pow",
                                    "scale",     "shift"};
constexpr std::array kBinaryNames = {"add", "subtract", "multiply", "divide", "maximum", "minimum"};
constexpr std::array kCompareNames = {"equal", "less", "less_or_equal"};
// CUDA documents 4 ulp for powf, the least accurate of these functions. An ulp is two roundings.
constexpr double kLibraryRoundings = 16;

// The shape that a launch's views share, and how they are arranged in memory.
class Views {
 public:
  explicit Views(Trial& trial) : trial_(trial) {
    if (trial.is_large()) {
      shape_ = {trial.between(5, 7), 33, 23, 29};
      return;
    }
    const int64_t rank = style_ == kChannelsLast ? 4 : trial.between(trial.is_empty(), kMaxRank);
    for (int axis = 0; axis < rank; ++axis) shape_.push_back(trial.between(1, 3));
    if (rank == 0) return;
    shape_[static_cast<int>(trial.between(0, rank - 1))] = trial.awkward_size();
    if (trial.is_empty()) shape_[static_cast<int>(trial.between(0, rank - 1))] = 0;
  }

  Spec input(std::optional<DType> dtype = {}) {
    Spec spec = output(dtype);
    if (style_ == kDense || !trial_.one_in(2)) return spec;
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      if (trial_.one_in(2)) (*spec.strides)[axis] = 0;
    }
    return spec;
  }

  Spec output(std::optional<DType> dtype = {}) {
    if (style_ == kChannelsLast) return image(shape_, dtype);
    if (style_ == kDense) return {shape_, dtype, strides_for(shape_, Layout::kRowMajor)};
    return {shape_, dtype, shuffled_with_gaps()};
  }

  // An input, and the output, which in some rounds is the same view.
  std::pair<View, View> input_and_output(const Draw& draw, const Tolerance& tolerance,
                                         bool huge_integers = false) {
    const bool in_place = trial_.flag(2);
    Spec spec = in_place ? output() : input();
    spec.huge_integers = huge_integers;
    Operand& first = trial_.input(spec, draw);
    if (!in_place) return {first, trial_.output(output(), tolerance)};
    trial_.note("in place");
    first.tolerance = tolerance;
    return {first, first};
  }

 private:
  enum Style { kDense, kChannelsLast, kStrided };

  Strides shuffled_with_gaps() {
    Shape order;
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      order.insert(trial_.one_in(2) ? 0 : static_cast<int>(trial_.between(0, axis)), axis);
    }
    Strides strides = shape_;
    int64_t stride = trial_.one_in(4) ? 2 : 1;
    for (const int64_t axis : order) {
      strides[static_cast<int>(axis)] = stride;
      stride *= shape_[static_cast<int>(axis)] + (trial_.one_in(4) ? 1 : 0);
    }
    return strides;
  }

  Trial& trial_;
  Style style_ = trial_.in_turn({kDense, kStrided, kChannelsLast});
  Shape shape_;
};

Draw sometimes_special(Trial& trial, const Draw& draw) {
  return trial.flag(0) ? trial.with_specials(draw) : draw;
}

void copy(Trial& trial) {
  const DType target = any_dtype()[trial.variant()];
  Views views(trial);
  Draw draw = trial.ordinary();
  if (target == DType::kUInt8 && trial.dtype() != target) {
    draw = [&trial](int64_t) { return trial.one_in(4) ? 0 : 100 + 50 * trial.noise(); };
  } else if (target == DType::kInt64 && is_floating(trial.dtype())) {
    draw = trial.uniform(-1e3, 1e3);
  } else {
    draw = trial.with_specials(draw);
  }
  Spec source = views.input();
  source.huge_integers = target == DType::kInt64;
  const Operand& input = trial.input(source, draw);
  trial.launch(kernel::Copy{input, trial.output(views.output(target), exactly())});
}

// More than one launch holds, and some that must go alone.
void copy_many(Trial& trial) {
  kernel::CopyMany call;
  const int64_t copies = trial.is_large() ? 3 : trial.flag(2) && trial.flag(3) ? 400 : 5;
  for (int64_t i = 0; i < copies; ++i) {
    const DType target =
        is_floating(trial.dtype()) ? floating()[trial.between(0, 2)] : trial.dtype();
    const Shape shape{trial.is_empty()   ? i % 2
                      : trial.is_large() ? trial.between(4000, 13000)
                                         : trial.awkward_size()};
    const Spec source{
        .shape = shape, .strides = Strides{trial.one_in(12) ? 2 : 1}, .huge_integers = true};
    call.copies.push_back({trial.input(source, trial.with_specials(trial.ordinary())),
                           trial.output({shape, target}, exactly())});
  }
  trial.launch(std::move(call));
}

void fill(Trial& trial) {
  const double value = trial.with_specials(trial.ordinary(), 3)(0);
  trial.note("with {}", value);
  trial.launch(kernel::Fill{value, trial.output(Views(trial).output(), exactly())});
}

// Exponents and shifts are exact in fp32: rounding them would not be a small relative error.
double alpha_for(Trial& trial, UnaryOp op) {
  double alpha = trial.any_of({0.01, -1.7, 2.0});
  if (op == UnaryOp::kPow) alpha = trial.in_turn({2.0, 0.5, -1.0, 3.0, 0.0, 1.0, -1.5});
  if (op == UnaryOp::kShift) alpha = trial.any_of({0.375, -3.0});
  trial.note("{}{}", kUnaryNames[trial.variant()],
             op >= UnaryOp::kLeakyRelu ? fmt::format(" {}", alpha) : "");
  return alpha;
}

void unary(Trial& trial) {
  const auto op = static_cast<UnaryOp>(trial.variant());
  const double alpha = alpha_for(trial, op);
  const double reach = trial.any_of({1e-3, 1.0, 4.0, 100.0});  // exp(100) overflows fp32.
  // GELU's left tail is exp(-x^2 / 2), which makes the absolute error of that argument relative.
  const auto slack = [op](const Element& element) {
    const bool is_tail = op == UnaryOp::kGelu && element.size > 0 && element.size < 1;
    return element.size * (kLibraryRoundings - (is_tail ? 4 * std::log(element.size) : 0));
  };
  const auto [input, output] = Views(trial).input_and_output(
      sometimes_special(trial, trial.uniform(-reach / 2, reach)), {slack});
  trial.launch(kernel::Unary{op, alpha, input, output});
}

void unary_backward(Trial& trial) {
  const auto op = static_cast<UnaryOp>(trial.variant());
  const double alpha = alpha_for(trial, op);
  Views views(trial);
  const double reach = op >= UnaryOp::kGelu && op <= UnaryOp::kSoftplus ? 8 : 1;
  const Operand& saved =
      trial.input(views.input(), sometimes_special(trial, trial.uniform(-reach, reach)));
  // 1 - y * y cancels, so its error is relative to 1, and the gradients are below 1 too.
  // So do the two terms of the derivative of x times a gate.
  const bool is_gated = op == UnaryOp::kGelu || op == UnaryOp::kSilu || op == UnaryOp::kHardswish;
  const double cancelled = op == UnaryOp::kTanh ? 1 : is_gated ? 4 : 0;
  const auto [grad_output, grad_input] = views.input_and_output(
      trial.uniform(-1, 1),
      {[=](const Element& element) { return kLibraryRoundings * element.size + cancelled; }});
  trial.launch(kernel::UnaryBackward{op, alpha, grad_output, saved, grad_input});
}

void binary(Trial& trial) {
  auto op = static_cast<BinaryOp>(trial.variant());
  if (op == BinaryOp::kDivide && trial.dtype() == DType::kInt64) op = BinaryOp::kAdd;
  trial.note("{}", kBinaryNames[static_cast<int>(op)]);
  Views views(trial);
  const Draw draw = sometimes_special(trial, trial.ordinary());
  auto [a, output] = views.input_and_output(draw, within_roundings(2), /*huge_integers=*/true);
  View b = trial.input(views.input(), draw);
  if (trial.flag(3)) std::swap(a, b);
  trial.launch(kernel::Binary{op, a, b, output});
}

// The bits of the round say which views are bf16.
void mixed_sum(Trial& trial) {
  const auto dtype = [&](int bit) { return trial.flag(bit) ? DType::kBFloat16 : DType::kFloat32; };
  Views views(trial);
  trial.launch(kernel::Binary{BinaryOp::kAdd, trial.input(views.input(dtype(0))),
                              trial.input(views.input(dtype(1))),
                              trial.output(views.output(dtype(2)), within_roundings(2))});
}

void compare(Trial& trial) {
  trial.note("{}", kCompareNames[trial.variant()]);
  Views views(trial);
  const auto operand = [&]() -> View {
    Spec spec = views.input();
    spec.huge_integers = true;
    return trial.input(spec, sometimes_special(trial, trial.ties()));
  };
  trial.launch(kernel::Compare{static_cast<kernel::CompareOp>(trial.variant()), operand(),
                               operand(), trial.output(views.output(DType::kBool), exactly())});
}

void select(Trial& trial) {
  Views views(trial);
  const Operand& condition = trial.input(views.input(DType::kBool));
  const Draw draw = trial.with_specials(trial.ordinary());
  auto [a, output] = views.input_and_output(draw, exactly(), /*huge_integers=*/true);
  View b = trial.variant() == 0 ? trial.input(views.input(), draw) : View{};
  if (trial.flag(3)) std::swap(a, b);
  trial.launch(kernel::Select{condition, a, b, output});
}

void dropout(Trial& trial) {
  Shape shape = {trial.between(1, 9), trial.awkward_size()};
  if (trial.is_large()) shape = trial.in_turn<Shape>({{37, 3001}, {20011, 5}});
  if (trial.is_empty()) shape[trial.flag(0)] = 0;
  const double probability = trial.in_turn({0.5, 0.1, 0.9, 0.3, 0.0});
  trial.note("p {}", probability);
  const auto layer_key = static_cast<uint64_t>(trial.between(1, int64_t{1} << 62));
  const Operand& position = trial.input({{2}, DType::kInt64}, trial.uniform(0, 0x1p40));
  const Operand& input = trial.input({shape}, sometimes_special(trial, trial.ordinary()));
  const Operand& output = trial.output({shape}, within_roundings(4 / (1 - probability)));
  trial.launch(kernel::Dropout{probability, layer_key, position, input, output});
}

void random_normal(Trial& trial) {
  Shape shape = {trial.between(1, 9), trial.awkward_size()};
  if (trial.is_large()) shape = {37, 3001};
  if (trial.is_empty()) shape[trial.flag(0)] = 0;
  const auto layer_key = static_cast<uint64_t>(trial.between(1, int64_t{1} << 62));
  const Operand& position = trial.input({{2}, DType::kInt64}, trial.uniform(0, 0x1p40));
  const Operand& output = trial.output({shape}, within_roundings(kLibraryRoundings));
  trial.launch(kernel::RandomNormal{layer_key, position, output});
}

void column_affine(Trial& trial) {
  Shape shape = {trial.between(1, 4), trial.awkward_size(), trial.awkward_size()};
  if (trial.is_large()) shape = trial.in_turn<Shape>({{2, 9001, 10}, {3, 37, 1031}});
  if (trial.is_empty()) shape[trial.in_turn({0, 1, 2})] = 0;
  const auto columns = [&]() -> View {
    return trial.input({{shape[0], shape[2]}, trial.accumulator()});
  };
  kernel::ColumnAffine call{trial.input({shape}), columns(), columns(), columns()};
  if (trial.flag(0)) {
    call.other = trial.input({shape});
    call.scale = columns();
  }
  // Noise is below 2, so the terms add up to less than 11, and no more than 4 roundings touch each.
  call.output = trial.output({shape}, {[](const Element&) { return 4.0 * 11; }});
  trial.launch(call);
}

void standardize_pixels(Trial& trial) {
  Shape shape = {trial.between(1, 5), trial.between(1, 4), trial.between(1, 9),
                 trial.awkward_size()};
  if (trial.is_large()) shape = {37, 3, 33, 31};
  if (trial.is_empty()) shape[0] = 0;
  const Spec per_channel{{shape[1]}, DType::kFloat32};
  kernel::StandardizePixels call{
      .input = trial.input(image(shape, DType::kUInt8), trial.uniform(0, 255.9)),
      .mean = trial.input(per_channel, trial.uniform(0, 1)),
      .deviation = trial.input(per_channel, trial.uniform(0.1, 1)),
      .output = trial.output(image(shape), exactly())};
  if (!trial.flag(0))
    call.shifts = trial.input({{shape[0], 3}, DType::kInt64}, trial.uniform(-3, 3));
  if (!trial.flag(1))
    call.erased = trial.input({{shape[0], 4}, DType::kInt64}, trial.uniform(0, 5));
  trial.launch(call);
}

}  // namespace

std::vector<Case> elementwise_cases() {
  return {
      {"Copy", any_dtype(), copy, static_cast<int>(any_dtype().size()), 3},
      {"CopyMany", any_dtype(), copy_many, 1, 1},
      {"Fill", any_dtype(), fill},
      {"Unary", floating(), unary, kUnaryNames.size(), 3},
      {"UnaryBackward", floating(), unary_backward, kUnaryNames.size()},
      {"Binary", floating_or_int64(), binary, kBinaryNames.size(), 3},
      {"MixedSum", {DType::kFloat32}, mixed_sum},
      {"Compare", floating_or_int64(), compare, kCompareNames.size()},
      {"Select", any_dtype(), select, 2},
      {"Dropout", floating(), dropout},
      {"RandomNormal", {DType::kFloat32}, random_normal},
      {"ColumnAffine", floating(), column_affine},
      {"StandardizePixels", {DType::kFloat32, DType::kBFloat16}, standardize_pixels},
  };
}

}  // namespace coppice::conformance
