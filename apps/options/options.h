#pragma once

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

  Command command = Command::kPrune;
};

}  // namespace coppice::app
