#pragma once

#include <cstddef>
#include <string>

#include "base/descriptor.h"
#include "dist/transport/control_channel.h"

namespace coppice::dist {

// Zeroed memory that every rank on one machine maps. It is a memfd: it has no name to leave behind,
// ends with the last rank however that dies, and is not limited by the size of /dev/shm.
//
// What goes wrong is kept as trouble() and not thrown, so that the ranks can choose another way.
class SharedSegment {
 public:
  static constexpr const char* kElsewhere = "rank 0 is on another machine or in another container";

  // All ranks call this together.
  SharedSegment(ControlChannel& control, size_t bytes, const Ledger& ledger);
  SharedSegment(const SharedSegment&) = delete;
  SharedSegment& operator=(const SharedSegment&) = delete;
  ~SharedSegment();

  // Empty, or what first failed: "rank 1 cannot reserve 1 MiB: ...".
  const std::string& trouble() const { return trouble_; }
  std::byte* data() const { return memory_; }
  // Gives a range its pages. Call it before the first touch, where a lack of them would be SIGBUS.
  void reserve(size_t offset, size_t bytes);

 private:
  void create(const Ledger& ledger);
  void open(const std::string& invitation, const Ledger& ledger);
  void map(const Ledger& ledger);
  void note(const std::string& action, const std::string& cause);

  int rank_;
  size_t bytes_;
  Descriptor file_;
  std::byte* memory_ = nullptr;
  Ledger::Entry entry_;
  std::string trouble_;
};

}  // namespace coppice::dist
