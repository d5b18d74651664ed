#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "data/dataset.h"
#include "data/sampler.h"
#include "tensor/named_tensors.h"

namespace coppice::data {

// This rank's part of one step. It may have no rows.
struct Batch {
  NamedTensors tensors;          // By field, each of shape [size, ...].
  int64_t size = 0;              // Rows on this rank.
  int64_t global_size = 0;       // Rows on all ranks together: what a mean loss divides by.
  int64_t step = 0;              // Within the epoch.
  int64_t first_place = 0;       // Of row 0, in the epoch's global order. The other rows follow it.
  std::vector<int64_t> indices;  // Of each row, in the data set.
  std::vector<Range> shards;     // The rows of each shard that this rank owns.
};

struct LoaderOptions {
  int workers = 1;   // Threads, up to 1,024. With 0, next() fills each batch itself.
  int prefetch = 2;  // Batches filled ahead of the one in use: 1 to 1,024.
};

// Fills batches ahead of time, and brings them to the device:
//
//   Loader loader(runtime, dataset, {.batch_size = 128, .ranks = ranks, .rank = rank});
//   loader.start({.shuffle = true, .key = key, .epoch = epoch});
//   while (const Batch* batch = loader.next()) step(batch->tensors.at("image"));
//
// Batches depend on the data set, the batching and the plan, and not on the options. The
// constructor takes all memory and threads that the loader will use. It belongs to the thread that
// owns the runtime.
class Loader {
 public:
  Loader(Runtime& runtime, std::shared_ptr<const Dataset> dataset, const Batching& batching,
         const LoaderOptions& options = {});
  ~Loader();

  // Per whole epoch, and the same on every rank.
  int64_t step_count() const { return sampler_.step_count(); }

  // Begins an epoch, and drops what is left of the last one.
  void start(const EpochPlan& plan = {});

  // Null once the epoch is over. The batch and its elements are valid for work that is queued on
  // the compute stream before the next call of any non-const member; clone() a tensor to keep it.
  // If the data set threw, so does this, with the sample's index, and the epoch is over.
  const Batch* next();

  // Stops the workers and frees the buffers. May be called twice.
  void close();

 private:
  class Pipeline;
  Pipeline& pipeline();

  std::shared_ptr<const Runtime::Link> link_;
  std::shared_ptr<const Dataset> dataset_;
  Sampler sampler_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace coppice::data
