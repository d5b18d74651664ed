#pragma once

#include <vector>

#include "tensor/cuda/kernels/launch.h"

// How one launch works on many tensors. The list of them travels as a kernel argument, so it needs
// no upload, and a graph keeps its own copy.
namespace coppice::cuda {

inline constexpr int64_t kBlockElements = 4096;

// A Slot describes one tensor's work, and has its `count` of elements.
template <class Slot>
struct Table {
  static constexpr int kCapacity = 480;  // ResNet-152 has 467 parameters.

  // The elements of a slot that one block takes.
  struct Share {
    Slot slot;
    int64_t start;
    int64_t end;
  };

  __device__ Share share() const {
    const int block = static_cast<int>(blockIdx.x);
    int low = 0;
    for (int high = size; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (first_block[middle] <= block) {
        low = middle;
      } else {
        high = middle;
      }
    }
    const int64_t start = (block - first_block[low]) * kBlockElements;
    return {slots[low], start, smaller(start + kBlockElements, slots[low].count)};
  }

  Slot slots[kCapacity];
  int first_block[kCapacity];
  int size;
};

// Calls use(table, blocks) for as few tables as hold slot_of(entry) for each entry.
template <class Slot, class Entry, class Use>
void for_each_table(const char* op, const std::vector<Entry>& entries,
                    Slot (*slot_of)(const Entry&), const Use& use) {
  Table<Slot> table{};
  int64_t blocks = 0;
  for (const Entry& entry : entries) {
    const Slot slot = slot_of(entry);
    if (slot.count == 0) continue;
    if (table.size == Table<Slot>::kCapacity) {
      use(table, blocks);
      table.size = 0;
      blocks = 0;
    }
    table.first_block[table.size] = to_int(blocks, op);
    table.slots[table.size++] = slot;
    blocks += divide_up(slot.count, kBlockElements);
  }
  use(table, blocks);
}

}  // namespace coppice::cuda
