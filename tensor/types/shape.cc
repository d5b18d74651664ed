#include "tensor/types/shape.h"

#include <algorithm>
#include <ostream>
#include <vector>

#include "base/text.h"

namespace coppice {

Shape::Shape(std::initializer_list<int64_t> values) {
  for (const int64_t value : values) push_back(value);
}

int64_t Shape::count() const {
  int64_t product = 1;
  for (const int64_t size : *this) {
    if (__builtin_mul_overflow(product, size, &product)) {
      fail_fmt("shape {} has more elements than 64 bits can count", *this);
    }
  }
  return product;
}

int Shape::place_from_end(int axis) const { return resolve_axis("Shape", *this, axis); }

void Shape::insert(int axis, int64_t value) {
  if (rank_ == kMaxRank) {
    fail_fmt("shape {} cannot take another axis: the limit is {}", *this, kMaxRank);
  }
  for (int i = rank_++; i > axis; --i) values_[i] = values_[i - 1];
  values_[axis] = value;
}

void Shape::erase(int axis) {
  for (int i = axis; i + 1 < rank_; ++i) values_[i] = values_[i + 1];
  values_[--rank_] = 0;
}

std::string to_string(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const int64_t size : shape) sizes.push_back(std::to_string(size));
  return fmt::format("[{}]", join(sizes, ", "));
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  return stream << to_string(shape);
}

Strides strides_for(const Shape& shape, Layout layout) {
  constexpr std::array kChannelsLastFromInnermost = {1, 3, 2, 0};
  const bool channels_last = layout == Layout::kChannelsLast && shape.rank() == 4;
  Strides strides = shape;
  int64_t stride = 1;
  for (int i = 0; i < shape.rank(); ++i) {
    const int axis = channels_last ? kChannelsLastFromInnermost[i] : shape.rank() - 1 - i;
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, std::max<int64_t>(shape[axis], 1), &stride)) {
      fail_fmt("shape {} is too large to address with 64 bits", shape);
    }
  }
  return strides;
}

int resolve_axis(std::string_view op, const Shape& shape, int axis) {
  if (axis < -shape.rank() || axis >= shape.rank()) {
    fail_fmt("{}: shape {} has no axis {}", op, shape, axis);
  }
  return axis < 0 ? axis + shape.rank() : axis;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  for (int i = 0; i < shorter.rank(); ++i) {
    int64_t& size = result[result.rank() - shorter.rank() + i];
    if (size == 1) size = shorter[i];
    if (shorter[i] != 1 && shorter[i] != size) {
      fail_fmt("{}: shapes {} and {} do not broadcast", op, a, b);
    }
  }
  return result;
}

Shape resolve_reshape(std::string_view op, const Shape& from, const Shape& wanted) {
  Shape result = wanted;
  const auto free_axis = static_cast<int>(std::ranges::find(wanted, -1) - wanted.begin());
  if (free_axis < wanted.rank()) {
    result[free_axis] = 1;
    const int64_t rest = result.count();
    result[free_axis] = rest > 0 ? from.count() / rest : -1;
  }
  if (std::ranges::any_of(result, [](int64_t size) { return size < 0; }) ||
      result.count() != from.count()) {
    fail_fmt("{}: shape {} cannot become {}", op, from, wanted);
  }
  return result;
}

}  // namespace coppice
