#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <string_view>

namespace coppice {

inline constexpr int kMaxRank = 6;

// Up to kMaxRank sizes, or as many strides, held by value.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> values);

  int rank() const { return rank_; }
  // The product of the sizes: 1 at rank 0.
  int64_t count() const;

  // A negative axis counts from the end.
  int64_t operator[](int axis) const { return values_[place_of(axis)]; }
  int64_t& operator[](int axis) { return values_[place_of(axis)]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + rank_; }

  void push_back(int64_t value) { insert(rank_, value); }
  void insert(int axis, int64_t value);
  void erase(int axis);

  bool operator==(const Shape&) const = default;

 private:
  int place_of(int axis) const { return axis >= 0 && axis < rank_ ? axis : place_from_end(axis); }
  int place_from_end(int axis) const;

  std::array<int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

// In elements, not bytes.
using Strides = Shape;

// "[2, 3]"
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

// How a new tensor is laid out. A channels-last tensor has the shape [N, C, H, W], as in PyTorch,
// and the memory order N, H, W, C. At any rank but 4 the two layouts are the same.
enum class Layout { kRowMajor, kChannelsLast };

Strides strides_for(const Shape& shape, Layout layout);

// Checks `axis` against `shape`; a negative one counts from the end. `op` names the caller.
int resolve_axis(std::string_view op, const Shape& shape, int axis);

// The shape to which both broadcast, by NumPy's rules.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

// `wanted` with its one -1, if any, filled in so that it holds as many elements as `from`.
Shape resolve_reshape(std::string_view op, const Shape& from, const Shape& wanted);

}  // namespace coppice
