#pragma once

#include <cstdint>

#include "apps/extensions.h"
#include "apps/options/options.h"

// What `bench step` knows of its model without a stopwatch.
namespace coppice::app {

// Colour images, and the classes of ImageNet or CIFAR-10, whichever the model was designed for. A
// file of weights or masks has the last word on both, and its card on the images' size.
nn::ModelSpec bench_spec(const Options& options, const Extensions& extensions);

struct StepWork {
  int64_t weights = 0;  // The prunable ones.
  int64_t remaining_weights = 0;
  int64_t unprunable_values = 0;  // In the other parameters.
  int64_t buffer_values = 0;
  // Of the whole batch, in convolutions and linear layers. A multiply-add counts as two.
  double dense_flops = 0;
  double remaining_flops = 0;
};

// Under FSDP it is a collective.
StepWork work_of_step(const nn::Module& model, const Options& options, const nn::ModelSpec& spec,
                      const Extensions& extensions);

}  // namespace coppice::app
