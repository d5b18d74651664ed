#pragma once

#include "data/data_request.h"
#include "data/image_splits.h"

namespace coppice::data {

// Gives stored data the classes and the splits that are asked for, whatever their format. One of
// the stored splits may be empty. Throws InputError if the data cannot serve the request.
ImageSplits arranged(ImageSplits stored, const DataRequest& request);

// Makes `test` that share of each class's training images. The choice ignores the run's seed, so
// that runs can be compared. A class of two or more images is in both splits. `flag` is for errors.
ImageSplits held_out(ImageSplits splits, double fraction, const char* flag);

}  // namespace coppice::data
