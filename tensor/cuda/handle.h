#pragma once

#include <utility>

#include "base/ledger.h"

namespace coppice::cuda {

// The one owner of a handle of CUDA, cuBLAS, cuDNN or NCCL, which `destroy` frees.
template <class Native, auto destroy>
class Handle {
 public:
  Handle() = default;
  Handle(Native native, Ledger::Entry entry) : native_(native), entry_(std::move(entry)) {}
  Handle(Handle&& other) noexcept
      : native_(std::exchange(other.native_, nullptr)), entry_(std::move(other.entry_)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(native_, other.native_);
    std::swap(entry_, other.entry_);
    return *this;
  }
  // Destroying fails only on a broken device, which a wait has reported already.
  ~Handle() {
    if (native_ != nullptr) static_cast<void>(destroy(native_));
  }

  Native get() const { return native_; }
  explicit operator bool() const { return native_ != nullptr; }
  // Leaves the handle to the end of the process, when destroying it would wait for a stuck device.
  void abandon() { native_ = nullptr; }

 private:
  Native native_ = nullptr;
  Ledger::Entry entry_;
};

}  // namespace coppice::cuda
