#pragma once

#include <string>

#include "apps/output/json_object.h"
#include "apps/trainer/task.h"

namespace coppice::app {

JsonObject manifest_of(const Options& options, const Task& task);

// These compare the present with a run's manifest, and return a warning or "".
std::string warning_of_other_machine(const std::string& run_folder, const Options& options);
std::string warning_of_other_classes(const std::string& run_folder, const Task& task);

}  // namespace coppice::app
