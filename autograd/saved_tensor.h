#pragma once

#include <functional>
#include <memory>

#include "autograd/modes.h"
#include "base/text.h"

namespace coppice {

// A tensor that backward will need. It passes through the hook, if there is one.
class SavedTensor {
 public:
  SavedTensor(const Tensor& tensor, const PackHook& pack) {
    if (!tensor.is_defined()) return;
    version_ = tensor.version();
    watch_ = tensor.watch_version();
    if (pack) {
      unpack_ = pack(tensor);
    } else {
      tensor_ = tensor;
    }
  }

  Tensor unpack(const char* op) const {
    if (const auto version = watch_.lock(); version && *version != version_) {
      fail_fmt(
          "{}: a tensor that it saved for backward has since been changed in place. Call "
          "backward() first, or change a clone().",
          op);
    }
    return unpack_ ? unpack_() : tensor_;
  }

 private:
  Tensor tensor_;
  std::function<Tensor()> unpack_;
  std::weak_ptr<const int64_t> watch_;
  int64_t version_ = 0;
};

}  // namespace coppice
