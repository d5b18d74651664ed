#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "tensor/named_tensors.h"
#include "tensor/staging_buffer.h"

namespace coppice::data {

// The device half of a Loader: room for one batch on the host and on the device, and the two events
// that keep an asynchronous device from reading or overwriting either too soon. A slot goes round:
//
//   claim_host_memory(), fill it, upload(), queue the work that reads it, release_device_memory().
//
// If the host can write to the device's memory, there is one buffer and no copy.
class BatchSlot {
 public:
  // `fields` must outlive the slot.
  BatchSlot(Runtime& runtime, std::span<const Field> fields, int64_t max_rows);

  // Blocks until the last upload has left the host memory, and gives each field's address in it.
  std::span<std::byte* const> claim_host_memory();
  // The same addresses, for the one who has claimed them.
  std::span<std::byte* const> host_memory() const { return host_columns_; }
  void move_row(int64_t from, int64_t to);
  // Queues the copy on the copy stream, makes the compute stream wait for it, and points `tensors`
  // at the rows. Does not block.
  void upload(Runtime& runtime, int64_t rows, NamedTensors& tensors);
  // The next upload will wait for all that is on the compute stream by now.
  void release_device_memory(Runtime& runtime);

 private:
  std::span<const Field> fields_;
  std::list<StagingBuffer> host_buffers_;
  std::vector<std::byte*> host_columns_;
  std::vector<Tensor> device_columns_;
  std::shared_ptr<Event> uploaded_;
  std::shared_ptr<Event> consumed_;
};

}  // namespace coppice::data
