#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tensor/reference/reference.h"

namespace coppice::test {

struct Oddities {
  int64_t memory_limit = int64_t{1} << 40;
  // Kernels and copies run later, on another thread, and fail only when they are waited for.
  bool asynchronous = false;
};

// The reference device, with some of a GPU's habits.
class OddDevice final : public Device {
 public:
  OddDevice(const Ledger& ledger, const Oddities& oddities)
      : inner_(reference_device()(ledger)), oddities_(oddities) {}

  std::string name() const override { return "odd"; }
  bool is_host() const override { return !oddities_.asynchronous; }
  void* allocate(MemoryKind kind, int64_t bytes) override {
    if (held_ + bytes > oddities_.memory_limit) return nullptr;
    held_ += bytes;
    return inner_->allocate(kind, bytes);
  }
  void free(MemoryKind kind, void* memory, int64_t bytes) noexcept override {
    held_ -= bytes;
    inner_->free(kind, memory, bytes);
  }
  int64_t memory_limit() const override { return oddities_.memory_limit; }
  Stream& stream(StreamRole role) override {
    return inner_->stream(oddities_.asynchronous ? StreamRole::kCommunication : role);
  }
  std::shared_ptr<Event> make_event() override { return inner_->make_event(); }
  void synchronize() override { inner_->synchronize(); }
  void begin_recording() override { inner_->begin_recording(); }
  std::unique_ptr<Recording> end_recording() override { return inner_->end_recording(); }

 private:
  std::unique_ptr<Device> inner_;
  Oddities oddities_;
  int64_t held_ = 0;
};

inline DeviceFactory odd_device(const Oddities& oddities) {
  return [=](const Ledger& ledger) { return std::make_unique<OddDevice>(ledger, oddities); };
}

}  // namespace coppice::test
