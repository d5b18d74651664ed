#pragma once

#include <set>
#include <string>
#include <vector>

#include "data/formats/image_data.h"
#include "data/image_source.h"

namespace coppice::data {

// Gives stored data the classes and the splits that are asked for, whatever their format. One of
// the stored splits may be empty. Throws InputError if the data cannot serve the request.
ImageSplits arranged(ImageSplits stored, const DataRequest& request);

// Makes `test` that share of each class's training images. The choice ignores the run's seed, so
// that runs can be compared. A class of two or more images is in both splits. `flag` is for errors.
ImageSplits held_out(ImageSplits splits, double fraction, const char* flag);

// The classes that `list` names, in its order, for data in which those in `found` have a place.
//
// The list may name more classes than were found, which keeps a subset's labels those of the whole;
// or fewer, which selects them. If each has a class that the other lacks, it throws InputError.
std::vector<std::string> listed_classes(const ClassList& list, const std::set<std::string>& found);

bool lists_any(const ClassList& list, const std::set<std::string>& found);

}  // namespace coppice::data
