#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

namespace coppice {

// What a block of memory is for.
enum class Purpose {
  kActivations,
  kParameters,
  kGradients,
  kOptimizer,
  kMasks,
  kSnapshots,
  kBatches,
  kCommunication,
};
inline constexpr int kPurposeCount = 8;

enum class Resource {
  kThreads,
  kDescriptors,
  kMappings,
  kHandles,  // Of libraries and devices: engines, streams, events, communicators.
  // The rest are bounded caches. They may grow while a run warms up, and empty when it closes.
  kReservedBytes,  // Taken from the system, whether or not a tensor uses them now.
  kPlans,          // Kernels prepared for one shape.
};
inline constexpr int kResourceCount = 6;

// What was live at one moment.
struct Balance {
  int64_t operator[](Purpose purpose) const { return bytes[static_cast<int>(purpose)]; }
  int64_t operator[](Resource resource) const { return counts[static_cast<int>(resource)]; }
  bool operator==(const Balance&) const = default;
  bool is_zero() const { return *this == Balance{}; }
  Balance without_caches() const;

  std::array<int64_t, kPurposeCount> bytes{};
  std::array<int64_t, kResourceCount> counts{};
};

// "parameters 1.0 MiB, threads 2", or "nothing".
std::string to_string(const Balance& balance);

// Counts what is live. Copies share one set of counters. Thread-safe.
class Ledger {
 public:
  // Counted for as long as it lives: keep it next to the resource that it stands for.
  class Entry {
   public:
    Entry() = default;
    Entry(Entry&& other) noexcept = default;
    Entry& operator=(Entry&& other) noexcept;
    ~Entry();

   private:
    friend class Ledger;
    Entry(std::shared_ptr<std::atomic<int64_t>> counter, int64_t amount);

    std::shared_ptr<std::atomic<int64_t>> counter_;
    int64_t amount_ = 0;
  };

  [[nodiscard]] Entry enter(Resource resource, int64_t amount = 1) const;
  [[nodiscard]] Entry enter(Purpose purpose, int64_t bytes) const;
  Balance balance() const;

 private:
  struct Counters {
    std::array<std::atomic<int64_t>, kPurposeCount> bytes{};
    std::array<std::atomic<int64_t>, kResourceCount> counts{};
  };
  std::shared_ptr<Counters> counters_ = std::make_shared<Counters>();
};

}  // namespace coppice
