#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "tensor/backend/loop_nest.h"
#include "tensor/backend/scalar_math.h"
#include "tensor/reference/elements.h"
#include "tensor/reference/families.h"

namespace coppice::reference {
namespace {

using kernel::BinaryOp;
using kernel::CompareOp;
using kernel::UnaryOp;

double normal_cdf(double x) { return 0.5 * std::erfc(-x / std::numbers::sqrt2); }

double normal_pdf(double x) { return std::exp(-0.5 * x * x) / std::sqrt(2 * std::numbers::pi); }

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double hardsigmoid(double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }

double unary(UnaryOp op, double x, double alpha) {
  switch (op) {
    case UnaryOp::kAbs: return std::abs(x);
    case UnaryOp::kExp: return std::exp(x);
    case UnaryOp::kLog: return std::log(x);
    case UnaryOp::kSqrt: return std::sqrt(x);
    case UnaryOp::kTanh: return std::tanh(x);
    case UnaryOp::kSigmoid: return sigmoid(x);
    case UnaryOp::kRelu: return x < 0 ? 0 : x;
    case UnaryOp::kGelu: return x * normal_cdf(x);
    case UnaryOp::kRelu6: return std::clamp(x, 0.0, 6.0);
    case UnaryOp::kSilu: return x * sigmoid(x);
    case UnaryOp::kHardswish: return x * hardsigmoid(x);
    case UnaryOp::kHardsigmoid: return hardsigmoid(x);
    case UnaryOp::kSoftplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case UnaryOp::kLeakyRelu: return x > 0 ? x : alpha * x;
    case UnaryOp::kPow: return std::pow(x, alpha);
    case UnaryOp::kScale: return alpha * x;
    case UnaryOp::kShift: break;
  }
  return x + alpha;
}

double unary_backward(UnaryOp op, double grad, double saved, double alpha) {
  const double x = saved;  // Each op reads only the one that saves_output() gives it.
  const double y = saved;
  switch (op) {
    case UnaryOp::kAbs: return x == 0 ? 0 : (x < 0 ? -grad : grad);
    case UnaryOp::kExp: return grad * y;
    case UnaryOp::kLog: return grad / x;
    case UnaryOp::kSqrt: return 0.5 * grad / y;
    case UnaryOp::kTanh: return grad * (1 - y) * (1 + y);
    case UnaryOp::kSigmoid: return grad * (1 - y) * y;
    case UnaryOp::kRelu: return y <= 0 ? 0 : grad;
    case UnaryOp::kGelu: return grad * (normal_cdf(x) + x * normal_pdf(x));
    case UnaryOp::kRelu6: return y > 0 && y < 6 ? grad : 0;
    case UnaryOp::kSilu: return grad * sigmoid(x) * (1 + x * sigmoid(-x));
    case UnaryOp::kHardswish: return x <= -3 ? 0 : (x >= 3 ? grad : grad * (2 * x + 3) / 6);
    case UnaryOp::kHardsigmoid: return x > -3 && x < 3 ? grad / 6 : 0;
    case UnaryOp::kSoftplus: return grad * sigmoid(x);
    case UnaryOp::kLeakyRelu: return x > 0 ? grad : alpha * grad;
    case UnaryOp::kPow: return alpha == 0 ? 0 : alpha * std::pow(x, alpha - 1) * grad;
    case UnaryOp::kScale: return alpha * grad;
    case UnaryOp::kShift: break;
  }
  return grad;
}

template <class T>
T binary(BinaryOp op, T a, T b) {
  switch (op) {
    case BinaryOp::kAdd: return a + b;
    case BinaryOp::kSubtract: return a - b;
    case BinaryOp::kMultiply: return a * b;
    case BinaryOp::kDivide: return a / b;
    // Given a NaN, std::max and std::min return their first argument.
    case BinaryOp::kMaximum: return std::isnan(b) ? b : std::max(a, b);
    case BinaryOp::kMinimum: break;
  }
  return std::isnan(b) ? b : std::min(a, b);
}

template <class T>
void run_binary(const kernel::Binary& call) {
  std::vector<T> a = read<T>(call.a);
  const std::vector<T> b = read<T>(call.b);
  for (size_t i = 0; i < a.size(); ++i) a[i] = binary(call.op, a[i], b[i]);
  write(call.output, std::move(a));
}

template <class T>
void run_compare(const kernel::Compare& call) {
  const std::vector<T> a = read<T>(call.a);
  const std::vector<T> b = read<T>(call.b);
  std::vector<int64_t> holds(a.size());
  for (size_t i = 0; i < a.size(); ++i) {
    holds[i] = (call.op != CompareOp::kEqual && a[i] < b[i]) ||
               (call.op != CompareOp::kLess && a[i] == b[i]);
  }
  write(call.output, std::move(holds));
}

// `columns` [outer, inner], repeated to the shape of `all` [outer, n, inner].
std::vector<double> read_for_each_row(const View& columns, const View& all) {
  return read<double>({columns.data, columns.dtype, all.shape, {all.shape[2], 0, 1}});
}

class Elementwise final : public kernel::ElementwiseKernels {
  void run(const kernel::Copy& call) override { convert(call.input, call.output); }

  void run(const kernel::Fill& call) override {
    write(call.output, std::vector<double>(call.output.count(), call.value));
  }

  void run(const kernel::Unary& call) override {
    std::vector<double> values = read<double>(call.input);
    for (double& value : values) value = unary(call.op, value, call.alpha);
    write(call.output, std::move(values));
  }

  void run(const kernel::UnaryBackward& call) override {
    std::vector<double> grad = read<double>(call.grad_output);
    const std::vector<double> saved = read<double>(call.saved);
    for (size_t i = 0; i < grad.size(); ++i) {
      grad[i] = unary_backward(call.op, grad[i], saved[i], call.alpha);
    }
    write(call.grad_input, std::move(grad));
  }

  void run(const kernel::Binary& call) override {
    is_floating(call.a.dtype) ? run_binary<double>(call) : run_binary<int64_t>(call);
  }

  void run(const kernel::Compare& call) override {
    is_floating(call.a.dtype) ? run_compare<double>(call) : run_compare<int64_t>(call);
  }

  void run(const kernel::Select& call) override {
    const std::vector<int64_t> condition = read<int64_t>(call.condition);
    int64_t zero = 0;
    const std::array choices = {or_zeros(call.b, call.output, zero),
                                or_zeros(call.a, call.output, zero)};
    const std::array offsets = {offsets_of(choices[0]), offsets_of(choices[1])};
    const std::vector<int64_t> output = offsets_of(call.output);
    for (size_t i = 0; i < output.size(); ++i) {
      const int choice = condition[i] != 0 ? 1 : 0;
      copy_element(choices[choice], offsets[choice][i], call.output, output[i]);
    }
  }

  void run(const kernel::Dropout& call) override {
    const std::vector<int64_t> position = read<int64_t>(dense(call.position));
    const uint64_t key = derive_key(position[0], call.layer_key);
    const int64_t features = call.input.shape[1];
    std::vector<double> values = read<double>(dense(call.input));
    for (int64_t i = 0; i < call.input.count(); ++i) {
      const bool kept = scalar::dropout_keeps(key, position[1] + i / features, i % features,
                                              static_cast<float>(call.probability));
      values[i] = kept ? values[i] / (1 - call.probability) : 0;
    }
    write(dense(call.output), std::move(values));
  }

  void run(const kernel::RandomNormal& call) override {
    const std::vector<int64_t> position = read<int64_t>(dense(call.position));
    const uint64_t key = derive_key(position[0], call.layer_key);
    const int64_t features = call.output.shape[1];
    std::vector<double> values(call.output.count());
    for (int64_t i = 0; i < call.output.count(); ++i) {
      values[i] = scalar::normal_at(key, position[1] + i / features, i % features);
    }
    write(dense(call.output), std::move(values));
  }

  void run(const kernel::ColumnAffine& call) override {
    const auto spread = [&](const View& columns) { return read_for_each_row(columns, call.input); };
    const std::vector<double> center = spread(call.center);
    const std::vector<double> slope = spread(call.slope);
    const std::vector<double> shift = spread(call.shift);
    std::vector<double> values = read<double>(dense(call.input));
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = (values[i] - center[i]) * slope[i] + shift[i];
    }
    if (call.other) {
      const std::vector<double> other = read<double>(dense(call.other));
      const std::vector<double> scale = spread(call.scale);
      for (size_t i = 0; i < values.size(); ++i) values[i] += other[i] * scale[i];
    }
    write(dense(call.output), std::move(values));
  }

  void run(const kernel::StandardizePixels& call) override {
    const auto rounded = [](double value) -> double { return static_cast<float>(value); };
    const std::vector<double> mean = read<double>(call.mean);
    const std::vector<double> deviation = read<double>(call.deviation);
    const std::vector<double> input = read<double>(call.input);
    const int64_t images = call.input.shape[0];
    const int64_t channels = call.input.shape[1];
    const int64_t height = call.input.shape[2];
    const int64_t width = call.input.shape[3];
    const auto shifts = call.shifts ? read<int64_t>(call.shifts) : std::vector<int64_t>(3 * images);
    const auto erased = call.erased ? read<int64_t>(call.erased) : std::vector<int64_t>(4 * images);
    const auto is_within = [](int64_t i, int64_t size) { return i >= 0 && i < size; };
    std::vector<double> values;
    for (int64_t plane = 0; plane < images * channels; ++plane) {
      const int64_t* shift = &shifts[plane / channels * 3];
      const int64_t* box = &erased[plane / channels * 4];
      const int64_t c = plane % channels;
      for (int64_t y = 0; y < height; ++y) {
        for (int64_t x = 0; x < width; ++x) {
          const int64_t from_y = y + shift[0];
          const int64_t from_x = (shift[2] != 0 ? width - 1 - x : x) + shift[1];
          const double pixel = is_within(from_y, height) && is_within(from_x, width)
                                   ? input[(plane * height + from_y) * width + from_x]
                                   : 0;
          const bool is_erased = is_within(y - box[0], box[2]) && is_within(x - box[1], box[3]);
          values.push_back(
              is_erased ? 0 : rounded(rounded(rounded(pixel / 255) - mean[c]) / deviation[c]));
        }
      }
    }
    write(call.output, std::move(values));
  }
};

}  // namespace

std::unique_ptr<kernel::ElementwiseKernels> make_elementwise() {
  return std::make_unique<Elementwise>();
}

}  // namespace coppice::reference
