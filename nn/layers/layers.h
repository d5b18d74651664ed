#pragma once

// Every layer and every op: all that a model needs. Names and first values follow PyTorch.

#include "autograd/ops/ops.h"
#include "nn/layers/activation.h"
#include "nn/layers/attention.h"
#include "nn/layers/batch_norm.h"
#include "nn/layers/conv2d.h"
#include "nn/layers/dropout.h"
#include "nn/layers/embedding.h"
#include "nn/layers/flatten.h"
#include "nn/layers/layer_norm.h"
#include "nn/layers/linear.h"
#include "nn/layers/pooling.h"
#include "nn/layers/sequential.h"
