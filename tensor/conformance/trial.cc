#include "tensor/conformance/trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numbers>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "tensor/reference/elements.h"
#include "tensor/types/random.h"

namespace coppice::conformance {
namespace {

constexpr int64_t kGuardBytes = 256;
// A NaN in every floating dtype, so that whatever reads it shows.
constexpr std::byte kPoison{0xff};
// An output's guard is an ordinary number, so that an overrun that copies poison shows too.
constexpr std::byte kOutputGuard{0x3c};

int64_t bytes_spanned(const View& view) {
  if (view.count() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    last += (view.shape[axis] - 1) * view.strides[axis];
  }
  return (last + 1) * size_of(view.dtype);
}

template <class T>
View list_of(std::vector<T>& values) {
  return {values.data(), dtype_of<T>(), {std::ssize(values)}, {1}};
}

template <class T>
void round_to(std::vector<double>& values) {
  for (double& value : values) value = static_cast<T>(static_cast<float>(value));
}

}  // namespace

Operand::Operand(Runtime& runtime, const View& layout, bool misaligned)
    : layout_(layout),
      start_(kGuardBytes + (misaligned ? size_of(layout.dtype) : 0)),
      image_(start_ + bytes_spanned(layout) + kGuardBytes, kPoison),
      buffer_(Tensor::empty(runtime, {std::ssize(image_)}, {.dtype = DType::kUInt8})) {}

View Operand::view_in(const void* buffer) const {
  View view = layout_;
  // An empty tensor has no memory, and kernels must cope with that.
  if (view.count() > 0) view.data = static_cast<std::byte*>(const_cast<void*>(buffer)) + start_;
  return view;
}

Operand::operator View() const { return view_in(View(buffer_).data); }

void Operand::assign(const View& source) {
  reference::convert(source, elements());
  values_ = reference::read<double>(elements());
}

void Operand::copy_elements(const std::vector<std::byte>& from, std::vector<std::byte>& to) const {
  const int64_t size = size_of(layout_.dtype);
  if (const int64_t bytes = bytes_spanned(layout_); bytes == layout_.count() * size) {
    std::memcpy(&to[start_], &from[start_], bytes);
    return;
  }
  for (const int64_t offset : reference::offsets_of(layout_)) {
    std::memcpy(&to[start_ + offset * size], &from[start_ + offset * size], size);
  }
}

void Operand::upload() {
  if (tolerance) {
    uploaded_.assign(image_.size(), kOutputGuard);
    copy_elements(image_, uploaded_);
  } else {
    uploaded_ = image_;
  }
  buffer_.write_bytes(uploaded_.data(), std::ssize(uploaded_));
}

void Operand::download() { buffer_.read_bytes(image_.data(), std::ssize(image_)); }

bool Operand::has_stray_write() const {
  std::vector<std::byte> restored = image_;
  if (tolerance) copy_elements(uploaded_, restored);
  return std::memcmp(restored.data(), uploaded_.data(), restored.size()) != 0;
}

uint64_t Operand::hash(uint64_t seed) const {
  const std::string_view bytes(reinterpret_cast<const char*>(image_.data()), image_.size());
  return derive_key(seed, std::hash<std::string_view>()(bytes));
}

double Trial::noise() { return (random_.bits() * 0x1p-31 - 1) * std::numbers::sqrt3; }

Draw Trial::ordinary(std::optional<DType> dtype) {
  switch (dtype.value_or(plan_.dtype)) {
    case DType::kBool: return [this](int64_t) { return one_in(2) ? 1.0 : 0.0; };
    case DType::kUInt8: return [this](int64_t) { return static_cast<double>(between(0, 255)); };
    case DType::kInt64: return [this](int64_t) { return static_cast<double>(between(-99, 99)); };
    default: return [this](int64_t) { return noise(); };
  }
}

Draw Trial::uniform(double low, double high) {
  return
      [=, this](int64_t) { return low + (high - low) * (noise() / std::numbers::sqrt3 + 1) / 2; };
}

Draw Trial::ties() {
  return [this](int64_t) { return static_cast<double>(random_.bits() % 5) - 3; };
}

Draw Trial::with_specials(Draw draw, uint32_t odds) {
  if (!is_floating(plan_.dtype)) return draw;
  return [this, odds, draw = std::move(draw)](int64_t index) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (!one_in(odds)) return draw(index);
    return any_of({std::nan(""), kInfinity, -kInfinity, 0.0, -0.0});
  };
}

Operand& Trial::add_operand(const Spec& spec) {
  DType dtype = spec.dtype.value_or(plan_.dtype);
  if (pass_ != Pass::kActual && is_floating(dtype)) dtype = DType::kFloat64;
  const Strides strides = spec.strides.value_or(strides_for(spec.shape, Layout::kRowMajor));
  return operands_.emplace_back(runtime_, View{nullptr, dtype, spec.shape, strides},
                                misaligned_ && !one_in(4));
}

Operand& Trial::input(const Spec& spec, const Draw& draw) {
  const DType dtype = spec.dtype.value_or(plan_.dtype);
  const Draw next = draw ? draw : ordinary(dtype);
  std::vector<double> values(spec.shape.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = next(i);
  if (dtype == DType::kBFloat16) round_to<BFloat16>(values);
  if (dtype == DType::kFloat32) round_to<float>(values);
  if (pass_ == Pass::kMagnitudes) {
    for (double& value : values) value = std::abs(value);
  }
  Operand& operand = add_operand(spec);
  if (dtype == DType::kInt64 && spec.huge_integers) {
    std::vector<int64_t> integers = reference::read<int64_t>(list_of(values));
    for (int64_t& integer : integers) integer += int64_t{1} << 53;
    operand.assign(list_of(integers));
  } else {
    operand.assign(list_of(values));
  }
  return operand;
}

Operand& Trial::output(const Spec& spec, Tolerance tolerance) {
  Operand& operand = add_operand(spec);
  operand.tolerance = std::move(tolerance);
  return operand;
}

void Trial::download() {
  for (Operand& operand : operands_) operand.download();
}

std::string Trial::description() const {
  constexpr size_t kOperandsShown = 12;
  std::string text = fmt::format("{}{}{}", plan_.dtype, notes_, misaligned_ ? " misaligned" : "");
  for (size_t i = 0; i < std::min(operands_.size(), kOperandsShown); ++i) {
    const View view = operands_[i].elements();
    text +=
        fmt::format(" {}{}", view.dtype == plan_.dtype ? "" : to_string(view.dtype), view.shape);
    if (view.strides != strides_for(view.shape, Layout::kRowMajor)) {
      text += fmt::format("/{}", view.strides);
    }
  }
  return operands_.size() > kOperandsShown ? text + " ..." : text;
}

Spec image(const Shape& shape, std::optional<DType> dtype) {
  return {shape, dtype, strides_for(shape, Layout::kChannelsLast)};
}

}  // namespace coppice::conformance
