#pragma once

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/train/workload.h"
#include "data/image_source.h"

namespace coppice::app {

// The classifier in --weights, with no data set: the file's card says what the data would.
struct SavedClassifier {
  // Fills in the options for images that nobody chose. Throws InputError if the file does not fit
  // the model, or if nothing says how its images are prepared.
  SavedClassifier(Options& options, const Extensions& extensions);

  Workload task;  // Its card has the input's size, and the classes' names if they are known.
  data::ImageShape read;   // As files are to be read. It varies if evaluation resizes them.
  data::ImageShape input;  // As the model takes them.
};

}  // namespace coppice::app
