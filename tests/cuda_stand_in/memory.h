#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace coppice::stand_in {

// All ones: a NaN in every floating-point type, and -1 as an integer.
inline constexpr int kPoison = 0xFF;

struct Block {
  char* data;
  size_t bytes;
  int device;
  bool pinned;
};

// Device and pinned memory, cut from one reserved range whose addresses are not reused until it
// wraps. An unmapped page follows each block. Needs the process's lock.
class Memory {
 public:
  // Lets this thread touch device memory, which faults at any other time.
  class Access {
   public:
    explicit Access(Memory& memory);
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access();

   private:
    Memory& memory_;
  };

  void* Allocate(size_t bytes, int device, bool pinned);
  void Free(const Block& block);

  // The live block that `address` lies in or at the end of, or null.
  const Block* Holding(const void* address) const;
  // Whether `address` is, or once may have been, device or pinned memory.
  bool InArena(const void* address) const;
  size_t BytesOn(int device) const;
  const std::map<const void*, Block>& blocks() const { return blocks_; }

 private:
  void Reserve();
  char* NextFreePages(size_t bytes);
  void SetAccessible(bool accessible);

  char* arena_ = nullptr;
  char* next_ = nullptr;
  int protection_key_ = -1;  // Without one, mprotect() does the job more slowly.
  std::map<const void*, Block> blocks_;
};

// Refuses a range that `device` cannot reach: host, freed or another device's memory, or one that
// leaves its block. Returns the block's start, for Work::blocks.
const void* RequireReachable(const char* what, const void* address, size_t bytes, int device,
                             size_t alignment = 1);

// Refuses a null or device pointer.
void RequireOnHost(const char* what, const void* address);

}  // namespace coppice::stand_in
