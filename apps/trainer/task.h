#pragma once

#include <memory>

#include "apps/extensions.h"
#include "apps/trainer/rank.h"
#include "data/loader.h"

namespace coppice::app {

// The data of a run, as its options shape it.
struct Task {
  // Reads and checks the data, and fills in the options' mean and deviation if they have none.
  Task(Options& options, const Extensions& extensions);

  data::ImageSplits splits;
  nn::ModelSpec spec;
  std::shared_ptr<const data::Dataset> train;
  std::shared_ptr<const data::Dataset> test;
};

data::Loader make_loader(const Rank& rank, std::shared_ptr<const data::Dataset> dataset);

}  // namespace coppice::app
