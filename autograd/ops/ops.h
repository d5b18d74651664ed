#pragma once

// Every op. They follow PyTorch unless their comments say otherwise, and all of them:
//   - take any strides, and empty tensors (of images, an empty batch);
//   - only queue work, so that a step can be captured;
//   - keep channels-last images channels-last;
//   - throw an Error that starts with their name, and gives the shapes at fault.
// To write one of your own, see record_op.h.

#include "autograd/modes.h"
#include "autograd/ops/activation.h"
#include "autograd/ops/arithmetic.h"
#include "autograd/ops/attention.h"
#include "autograd/ops/comparison.h"
#include "autograd/ops/convolution.h"
#include "autograd/ops/dropout.h"
#include "autograd/ops/indexing.h"
#include "autograd/ops/layer_norm.h"
#include "autograd/ops/loss.h"
#include "autograd/ops/matmul.h"
#include "autograd/ops/normalization.h"
#include "autograd/ops/pooling.h"
#include "autograd/ops/reduction.h"
#include "autograd/ops/shaping.h"
