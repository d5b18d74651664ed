#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "data/dataset.h"
#include "data/sampler.h"

namespace coppice::data {

// What becomes of a sample whose get() throws an InputError. Either way of going on leaves every
// rank with the same number of steps.
enum class OnBadSample {
  kFail,
  // For training: another sample, drawn with the place's own random numbers, takes its row.
  kReplace,
  // For evaluation: the batch loses the row. Its `global_size` and `first_place` stay as planned.
  kDrop,
};

struct LoaderOptions {
  int workers = 1;   // Threads, up to 1,024. With 0, next() fills each batch itself.
  int prefetch = 2;  // Batches filled ahead of the one in use: 1 to 1,024.
  OnBadSample on_bad_sample = OnBadSample::kFail;
  // Loader::next() calls this for each of a batch's `skipped`.
  std::function<void(const SkippedSample&)> report_skipped;
};

// Throws unless the workers and the prefetch are in range.
void check_loader_options(const LoaderOptions& options);

// Fills batches ahead of time, and brings them to the device:
//
//   Loader loader(runtime, dataset, {.batch_size = 128, .ranks = ranks, .rank = rank});
//   loader.start({.shuffle = true, .key = key, .epoch = epoch});
//   while (const Batch* batch = loader.next()) step(batch->tensors.at("image"));
//
// Batches depend on the data set, the batching and the plan, and not on the workers or the
// prefetch. The constructor takes all buffers and threads that the loader will use. It belongs to
// the thread that owns the runtime.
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

  // How many samples this rank's batches have passed over since start().
  int64_t skipped_count() const;

  // How long the last next() waited for its samples. Its wait for the device is left out, so on a
  // GPU this tells whether the workers keep up.
  double waited_seconds() const;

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
