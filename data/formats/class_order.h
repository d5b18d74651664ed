#pragma once

#include <set>
#include <string>
#include <vector>

#include "data/data_request.h"

namespace coppice::data {

// The classes that `list` names, in its order, for data in which those in `found` have a place.
//
// The list may name more classes than were found, which keeps a subset's labels those of the whole;
// or fewer, which selects them. If each has a class that the other lacks, it throws InputError.
std::vector<std::string> listed_classes(const ClassList& list, const std::set<std::string>& found);

}  // namespace coppice::data
