#pragma once

#include <cstddef>

#include "base/descriptor.h"
#include "dist/transport/control_channel.h"

namespace coppice::dist {

// Zeroed memory that every rank on one machine maps. It is a memfd: it has no name to leave behind,
// ends with the last rank however that dies, and is not limited by the size of /dev/shm.
class SharedSegment {
 public:
  // All ranks call this together. `control` must outlive the segment.
  SharedSegment(ControlChannel& control, size_t bytes, const Ledger& ledger);
  SharedSegment(const SharedSegment&) = delete;
  SharedSegment& operator=(const SharedSegment&) = delete;
  ~SharedSegment();

  std::byte* data() const { return memory_; }
  // Gives a range its pages. Call it before the first touch, where a lack of them would be SIGBUS.
  void reserve(size_t offset, size_t bytes);

 private:
  void create(const Ledger& ledger);
  void open(const std::string& invitation, const Ledger& ledger);
  [[noreturn]] void give_up(const std::string& action, const std::string& cause);

  ControlChannel& control_;
  size_t bytes_;
  Descriptor file_;
  std::byte* memory_ = nullptr;
  Ledger::Entry entry_;
};

}  // namespace coppice::dist
