#pragma once

#include <cstdint>
#include <vector>

#include "tensor/backend/view.h"

// Moves a view's elements to and from a plain list in row-major order, whatever its strides.
namespace coppice::reference {

// `view` with the strides of a row-major array. Where a kernel's contract promises that layout, the
// reference assumes it as any back end would, so that an op that breaks the promise is found out.
View dense(View view);

// Where each element lies, counted in elements from `view.data`.
std::vector<int64_t> offsets_of(const View& view);

// Converts each element as kernel::Copy does. The views have equally many.
void convert(const View& from, const View& to);

// Copies the bits of one element, between views of one dtype.
void copy_element(const View& from, int64_t from_offset, const View& to, int64_t to_offset);

// T is double or int64_t.
template <class T>
std::vector<T> read(const View& view) {
  std::vector<T> values(view.count());
  convert(view, {values.data(), dtype_of<T>(), {view.count()}, {1}});
  return values;
}

template <class T>
void write(const View& view, std::vector<T> values) {
  convert({values.data(), dtype_of<T>(), {view.count()}, {1}}, view);
}

}  // namespace coppice::reference
