#include "tensor/conformance/operand.h"

#include <cstring>
#include <functional>
#include <string_view>

#include "tensor/philox.h"
#include "tensor/reference/elements.h"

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

}  // namespace coppice::conformance
