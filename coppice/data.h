#pragma once

// Public. Data sets and their loaders. It includes coppice/tensor.h.

// IWYU pragma: begin_exports
#include "coppice/tensor.h"
#include "data/collating_loader.h"
#include "data/dataset.h"
#include "data/image_source.h"
#include "data/loader.h"
#include "data/sampler.h"
#include "data/transforms/image_view.h"
// IWYU pragma: end_exports
