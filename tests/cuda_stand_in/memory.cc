#include "tests/cuda_stand_in/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/cuda_stand_in/fault_handler.h"
#include "tests/cuda_stand_in/process.h"

namespace coppice::stand_in {
namespace {

constexpr size_t kArenaBytes = size_t{128} << 30;
constexpr size_t kPage = 4096;
constexpr size_t kAlignment = 256;  // All that cudaMalloc promises.
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
size_t MappedBytes(const Block& block) { return RoundUp(block.bytes, kPage); }
char* FirstPage(const Block& block) {
  return block.data - reinterpret_cast<uintptr_t>(block.data) % kPage;
}

}  // namespace

Memory::Access::Access(Memory& memory) : memory_(memory) { memory_.SetAccessible(true); }
Memory::Access::~Access() { memory_.SetAccessible(false); }

void Memory::SetAccessible(bool accessible) {
  if (protection_key_ >= 0) {
    pkey_set(protection_key_, accessible ? 0 : PKEY_DISABLE_ACCESS);
    return;
  }
  for (const auto& [address, block] : blocks_) {
    if (block.pinned) continue;
    mprotect(FirstPage(block), MappedBytes(block), accessible ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
}

void Memory::Reserve() {
  void* arena = mmap(nullptr, kArenaBytes, PROT_NONE, kAnonymous, -1, 0);
  if (arena == MAP_FAILED) Die("cannot reserve addresses for device memory");
  arena_ = static_cast<char*>(arena);
  next_ = arena_ + kPage;
  protection_key_ = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  InstallFaultHandler();
}

char* Memory::NextFreePages(size_t bytes) {
  for (int wraps = 0; wraps < 2;) {
    if (bytes + kPage > kArenaBytes - (next_ - arena_)) {
      next_ = arena_ + kPage;
      ++wraps;
      continue;
    }
    const auto following = blocks_.lower_bound(next_);
    if (following == blocks_.end() || FirstPage(following->second) >= next_ + bytes + kPage) {
      return std::exchange(next_, next_ + bytes + kPage);
    }
    next_ = FirstPage(following->second) + MappedBytes(following->second) + kPage;
  }
  Fail(cudaErrorMemoryAllocation, "out of addresses");
}

void* Memory::Allocate(size_t bytes, int device, bool pinned) {
  if (arena_ == nullptr) Reserve();
  const size_t mapped = RoundUp(std::min(bytes, kArenaBytes), kPage);
  char* pages = NextFreePages(mapped);
  if (mprotect(pages, mapped, PROT_READ | PROT_WRITE) != 0) {
    Fail(cudaErrorMemoryAllocation, "the host is out of memory");
  }
  // The block ends as near to the unmapped page as its alignment allows.
  char* data = pages + mapped - RoundUp(bytes, kAlignment);
  char* poisoned = data + (TheProcess().machine.skips_arithmetic ? bytes : 0);
  std::memset(pages, kPoison, data - pages);
  std::memset(poisoned, kPoison, pages + mapped - poisoned);
  if (!pinned && protection_key_ >= 0) {
    pkey_mprotect(pages, mapped, PROT_READ | PROT_WRITE, protection_key_);
  } else if (!pinned) {
    mprotect(pages, mapped, PROT_NONE);
  }
  blocks_[data] = {data, bytes, device, pinned};
  return data;
}

void Memory::Free(const Block& block) {
  char* pages = FirstPage(block);
  {
    const Access access(*this);
    const auto written = [](char byte) { return byte != static_cast<char>(kPoison); };
    if (std::any_of(pages, block.data, written) ||
        std::any_of(block.data + block.bytes, pages + MappedBytes(block), written)) {
      RecordViolation(Text("something wrote outside an allocation of ", block.bytes, " bytes"));
    }
  }
  if (mmap(pages, MappedBytes(block), PROT_NONE, kAnonymous | MAP_FIXED, -1, 0) == MAP_FAILED) {
    Die("cannot release device memory");
  }
  blocks_.erase(block.data);
}

const Block* Memory::Holding(const void* address) const {
  auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return nullptr;
  const Block& block = (--after)->second;
  return address <= block.data + block.bytes ? &block : nullptr;
}

bool Memory::InArena(const void* address) const {
  return arena_ != nullptr && address >= arena_ && address < arena_ + kArenaBytes;
}

size_t Memory::BytesOn(int device) const {
  size_t bytes = 0;
  for (const auto& [address, block] : blocks_) {
    if (!block.pinned && block.device == device) bytes += block.bytes;
  }
  return bytes;
}

const void* RequireReachable(const char* what, const void* address, size_t bytes, int device,
                             size_t alignment) {
  const Memory& memory = TheProcess().memory;
  if (address == nullptr) Refuse(cudaErrorInvalidValue, what, " is null");
  const Block* block = memory.Holding(address);
  if (block == nullptr) {
    Refuse(cudaErrorInvalidValue, what, " (", address, ") is ",
           memory.InArena(address) ? "freed or outside its allocation" : "a host pointer");
  }
  if (!block->pinned && block->device != device) {
    Refuse(cudaErrorInvalidValue, what, " is on device ", block->device, ", not ", device);
  }
  const size_t room = block->data + block->bytes - static_cast<const char*>(address);
  if (bytes > room) {
    Refuse(cudaErrorInvalidValue, what, " is out of range: it needs ", bytes,
           " bytes, and its allocation ends after ", room);
  }
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0) {
    Refuse(cudaErrorInvalidValue, what, " is not aligned to ", alignment, " bytes");
  }
  return block->data;
}

void RequireOnHost(const char* what, const void* address) {
  if (address == nullptr) Refuse(cudaErrorInvalidValue, what, " is null");
  const Block* block = TheProcess().memory.Holding(address);
  if (TheProcess().memory.InArena(address) && (block == nullptr || !block->pinned)) {
    Refuse(cudaErrorInvalidValue, what, " must be on the host, but is device or freed memory");
  }
}

}  // namespace coppice::stand_in
