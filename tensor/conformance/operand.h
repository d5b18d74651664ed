#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tensor/conformance/tolerance.h"
#include "tensor/tensor.h"

namespace coppice::conformance {

// One view of a launch, inside a buffer of its own with guard bytes around it and in its gaps. The
// host keeps an image of the buffer, and only ever copies it whole.
class Operand {
 public:
  // `layout` gives the dtype, shape and strides. A misaligned view starts one element past an
  // aligned address. The elements start as NaN, or with all bits set.
  Operand(Runtime& runtime, const View& layout, bool misaligned);

  operator View() const;
  // The same elements in the host's image.
  View elements() const { return view_in(image_.data()); }
  // What element `index` was before the launch.
  double operator[](int64_t index) const { return values_[index]; }

  // `source` is in host memory, with equally many elements.
  void assign(const View& source);
  void upload();
  void download();

  // Whether the launch changed a byte that is not part of an output's element.
  bool has_stray_write() const;
  uint64_t hash(uint64_t seed) const;

  std::optional<Tolerance> tolerance;  // Only outputs have one.

 private:
  View view_in(const void* buffer) const;
  void copy_elements(const std::vector<std::byte>& from, std::vector<std::byte>& to) const;

  View layout_;
  int64_t start_;  // In bytes.
  std::vector<double> values_;
  std::vector<std::byte> image_;
  std::vector<std::byte> uploaded_;
  Tensor buffer_;
};

}  // namespace coppice::conformance
