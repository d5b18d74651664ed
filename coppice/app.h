#pragma once

// Public. run_app(), which gives a main() every command of `coppice`, and all that a model, a data
// set, a criterion or a task is written with: coppice/nn.h and coppice/data.h.

// IWYU pragma: begin_exports
#include "apps/api/extensions.h"
#include "apps/api/task.h"
#include "apps/app.h"
#include "coppice/data.h"
#include "coppice/nn.h"
// IWYU pragma: end_exports
