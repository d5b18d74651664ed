#include "base/ledger.h"

#include <utility>
#include <vector>

#include "base/text.h"

namespace coppice {

Balance Balance::without_caches() const {
  Balance rest = *this;
  rest.counts[static_cast<int>(Resource::kReservedBytes)] = 0;
  rest.counts[static_cast<int>(Resource::kPlans)] = 0;
  return rest;
}

std::string to_string(const Balance& balance) {
  constexpr std::array<const char*, kPurposeCount> kPurposes = {
      "activations", "parameters", "gradients", "optimizer state",
      "masks",       "snapshots",  "batches",   "communication buffers"};
  constexpr std::array<const char*, kResourceCount> kResources = {
      "threads", "descriptors", "mappings", "handles", "reserved", "plans"};
  std::vector<std::string> parts;
  for (int i = 0; i < kPurposeCount; ++i) {
    if (balance.bytes[i] == 0) continue;
    parts.push_back(fmt::format("{} {}", kPurposes[i], readable_bytes(balance.bytes[i])));
  }
  for (int i = 0; i < kResourceCount; ++i) {
    const int64_t count = balance.counts[i];
    if (count == 0) continue;
    const bool is_bytes = i == static_cast<int>(Resource::kReservedBytes);
    parts.push_back(fmt::format("{} {}", kResources[i],
                                is_bytes ? readable_bytes(count) : std::to_string(count)));
  }
  return parts.empty() ? "nothing" : join(parts, ", ");
}

Ledger::Entry::Entry(std::shared_ptr<std::atomic<int64_t>> counter, int64_t amount)
    : counter_(std::move(counter)), amount_(amount) {
  *counter_ += amount_;
}

Ledger::Entry& Ledger::Entry::operator=(Entry&& other) noexcept {
  const Entry previous(std::move(*this));
  counter_ = std::move(other.counter_);
  amount_ = other.amount_;
  return *this;
}

Ledger::Entry::~Entry() {
  if (counter_) *counter_ -= amount_;
}

Ledger::Entry Ledger::enter(Resource resource, int64_t amount) const {
  return {{counters_, &counters_->counts[static_cast<int>(resource)]}, amount};
}

Ledger::Entry Ledger::enter(Purpose purpose, int64_t bytes) const {
  return {{counters_, &counters_->bytes[static_cast<int>(purpose)]}, bytes};
}

Balance Ledger::balance() const {
  Balance balance;
  for (int i = 0; i < kPurposeCount; ++i) balance.bytes[i] = counters_->bytes[i];
  for (int i = 0; i < kResourceCount; ++i) balance.counts[i] = counters_->counts[i];
  return balance;
}

}  // namespace coppice
