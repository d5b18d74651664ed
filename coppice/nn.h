#pragma once

// Public. Modules, layers, models, optimisers, pruning and ONNX. It includes coppice/autograd.h.

// IWYU pragma: begin_exports
#include "coppice/autograd.h"
#include "nn/blocks.h"
#include "nn/initializer.h"
#include "nn/io/onnx.h"
#include "nn/layers.h"
#include "nn/models/models.h"
#include "nn/module.h"
#include "nn/optim/clip.h"
#include "nn/optim/moving_average.h"
#include "nn/optim/optimizer.h"
#include "nn/optim/schedule.h"
#include "nn/parameter.h"
#include "nn/prune/channel_choice.h"
#include "nn/prune/channel_groups.h"
#include "nn/prune/channels.h"
#include "nn/prune/criteria.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "nn/prune/regrowth.h"
// IWYU pragma: end_exports
