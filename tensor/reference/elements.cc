#include "tensor/reference/elements.h"

#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>

namespace coppice::reference {
namespace {

template <class To, class From>
To converted(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<To, BFloat16> || std::is_same_v<From, BFloat16>) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

// As offsets_of(), but with no list for a row-major view, which most are.
class Offsets {
 public:
  explicit Offsets(const View& view) {
    if (view.strides != dense(view).strides) list_ = offsets_of(view);
  }
  int64_t operator[](int64_t index) const { return list_.empty() ? index : list_[index]; }

 private:
  std::vector<int64_t> list_;
};

}  // namespace

View dense(View view) {
  view.strides = strides_for(view.shape, Layout::kRowMajor);
  return view;
}

std::vector<int64_t> offsets_of(const View& view) {
  if (view.count() == 0) return {};
  std::vector<int64_t> offsets = {0};
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    const int64_t size = view.shape[axis];
    std::vector<int64_t> finer(offsets.size() * size);
    for (size_t outer = 0; outer < offsets.size(); ++outer) {
      for (int64_t i = 0; i < size; ++i) {
        finer[outer * size + i] = offsets[outer] + i * view.strides[axis];
      }
    }
    offsets = std::move(finer);
  }
  return offsets;
}

void convert(const View& from, const View& to) {
  const Offsets sources(from);
  const Offsets targets(to);
  const int64_t count = to.count();
  visit_dtype(from.dtype, [&]<class From>(From) {
    visit_dtype(to.dtype, [&]<class To>(To) {
      for (int64_t i = 0; i < count; ++i) {
        to.as<To>()[targets[i]] = converted<To>(from.as<From>()[sources[i]]);
      }
    });
  });
}

void copy_element(const View& from, int64_t from_offset, const View& to, int64_t to_offset) {
  const int64_t bytes = size_of(to.dtype);
  std::memmove(to.as<std::byte>() + to_offset * bytes, from.as<std::byte>() + from_offset * bytes,
               bytes);
}

}  // namespace coppice::reference
