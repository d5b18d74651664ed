#pragma once

#include "data/data_request.h"
#include "data/image_splits.h"

namespace coppice::data {

// Gives stored data the classes and the splits that are asked for, whatever their format. One of
// the stored splits may be empty. Throws InputError if the data cannot serve the request.
ImageSplits arranged(ImageSplits stored, const DataRequest& request);

}  // namespace coppice::data
