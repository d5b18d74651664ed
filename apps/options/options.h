#pragma once

#include <set>
#include <string_view>

#include "apps/options/areas/augment_options.h"
#include "apps/options/areas/bench_options.h"
#include "apps/options/areas/data_options.h"
#include "apps/options/areas/diagnosis_options.h"
#include "apps/options/areas/experiment_options.h"
#include "apps/options/areas/machine_options.h"
#include "apps/options/areas/model_options.h"
#include "apps/options/areas/parallel_options.h"
#include "apps/options/areas/pruning_options.h"
#include "apps/options/areas/run_options.h"
#include "apps/options/areas/sharding_options.h"
#include "apps/options/areas/training_options.h"

namespace coppice::app {

enum class Command {
  kPrune,
  kTrain,
  kEval,
  kBenchStep,
  kBenchAllreduce,
  kBenchLoader,
  kPack,
  kReport,
  kExport,
  kReproduce,
  kDoctor,
  kLaunch,
  kStatus,
};

// Everything that a command can be told, with its default. One that is empty is worked out from the
// data and the machine, or does not apply.
struct Options : RunArea,
                 DataArea,
                 AugmentArea,
                 ModelArea,
                 TrainingArea,
                 PruningArea,
                 ExperimentArea,
                 ParallelArea,
                 ShardingArea,
                 MachineArea,
                 DiagnosisArea,
                 BenchArea {
  int64_t level_epochs() const { return epochs * cycles; }
  // Where a level is in --sparsities or --thresholds. Negative if it comes before the list.
  int64_t place_in_list(int64_t level) const {
    return level - branch_level - rate_levels.value_or(0) - 1;
  }

  Command command = Command::kPrune;
  // The names of the options that an app, a recipe or a flag has set.
  std::set<std::string_view> chosen;
  // Whether the command line is that of torchvision's train.py, whose defaults then hold.
  bool follows_torchvision = false;
};

}  // namespace coppice::app
