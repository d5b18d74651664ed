#pragma once

#include <functional>
#include <string_view>

#include "apps/trainer/rank.h"
#include "data/loader.h"

// What a run says about the images that --bad-images skip passes over.
namespace coppice::app {

// For LoaderOptions::report_skipped. It names each image once, and only the first few.
std::function<void(const data::SkippedSample&)> bad_image_namer(const Rank& rank);

// A collective, for the end of an epoch: prints how many images all ranks have skipped, if any.
// `what` is "training" or "test".
void report_skipped_count(const Rank& rank, const data::Loader& loader, std::string_view what);

}  // namespace coppice::app
