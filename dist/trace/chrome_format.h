#pragma once

#include <string>
#include <vector>

#include "tensor/trace.h"

// The Trace Event Format: a process for each rank, and a thread for each of its tracks.
namespace coppice::dist {

// One rank's events, with `shift` nanoseconds added to their times.
std::string chrome_events(std::vector<Span> spans, int rank, int64_t shift);

// The file, from the events of all ranks one after the other.
std::string chrome_file(const std::string& events);

}  // namespace coppice::dist
