#include "tensor/runtime.h"

#include <exception>

#include "base/text.h"
#include "tensor/allocator.h"

namespace coppice {

Runtime& Runtime::Link::get(const char* user) const {
  if (!is_open()) {
    fail_fmt("{} was used after its Runtime closed. Create the Runtime first, and close it last.",
             user);
  }
  return *runtime_;
}

Runtime::Runtime(const DeviceFactory& open_device)
    : device_(open_device(ledger_)), allocator_(std::make_unique<Allocator>(*device_, ledger_)) {
  link_->runtime_ = this;
}

Runtime::~Runtime() {
  close_quietly([this] { close(); });
}

void Runtime::close() {
  if (!link_->is_open()) return;
  std::exception_ptr failure;
  try {
    device_->synchronize();
  } catch (...) {
    failure = std::current_exception();
  }
  states_.clear();
  link_->runtime_ = nullptr;
  // The streams are idle, so the segments may go back while there is still a device to take them.
  allocator_.reset();
  device_.reset();
  if (failure) std::rethrow_exception(failure);
  if (const Balance left = ledger_.balance(); !left.is_zero()) {
    fail_fmt(
        "Runtime::close: still alive: {}. Destroy loaders, process groups, models and tensors "
        "before their Runtime.",
        left);
  }
}

void Runtime::synchronize() {
  forbid_in_capture("waits for the device");
  device().synchronize();
}

Device& Runtime::device() { return *link_->get("a device").device_; }

void Runtime::empty_cache() { allocator().release_free_segments(); }

Allocator& Runtime::allocator() { return *link_->get("an allocator").allocator_; }

void Runtime::forbid_in_capture(const char* action) const {
  if (is_capturing()) {
    fail_fmt(
        "cannot capture a step that {}: a replay repeats only the device's work. Move that out of "
        "the step, or do not capture.",
        action);
  }
}

}  // namespace coppice
