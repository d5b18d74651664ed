#pragma once

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/train/workload.h"

namespace coppice::app {

// Reads --teacher as `eval` reads --weights, and adds it to the task and to its inputs. Throws
// InputError if that teacher, or level 0 under --distill, cannot teach this task.
void add_teacher(const Options& options, const Extensions& extensions, Workload& task);

}  // namespace coppice::app
