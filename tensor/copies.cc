#include "tensor/copies.h"

#include <utility>

#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {

void copy_all(const std::vector<TensorCopy>& copies) {
  if (copies.empty()) return;
  kernel::CopyMany call;
  call.copies.reserve(copies.size());
  for (const auto& [from, to] : copies) {
    if (from.shape() != to.shape())
      fail_fmt("copy_all: shapes {} and {} differ", from.shape(), to.shape());
    to.mark_changed();
    call.copies.push_back({from, to});
  }
  copies.front().to.runtime().launch(std::move(call));
}

}  // namespace coppice
