#pragma once

#include <functional>

#include "data/batch.h"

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

}  // namespace coppice::data
