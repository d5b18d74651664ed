#include "base/descriptor.h"

#include <unistd.h>

namespace coppice {

Descriptor::Descriptor(int number, const Ledger& ledger) : number_(number) {
  if (is_open()) entry_ = ledger.enter(Resource::kDescriptors);
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  const Descriptor previous(std::move(*this));
  number_ = std::exchange(other.number_, -1);
  entry_ = std::move(other.entry_);
  return *this;
}

Descriptor::~Descriptor() {
  if (is_open()) ::close(number_);
}

}  // namespace coppice
