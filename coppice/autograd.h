#pragma once

// Public. Variables, every op, the means to write another, and graphs. It includes
// coppice/tensor.h.

// IWYU pragma: begin_exports
#include "autograd/checkpoint.h"
#include "autograd/gradcheck.h"
#include "autograd/graph.h"
#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "autograd/record_op.h"
#include "autograd/variable.h"
#include "coppice/tensor.h"
// IWYU pragma: end_exports
