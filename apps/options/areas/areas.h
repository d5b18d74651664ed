#pragma once

#include <array>
#include <span>

#include "apps/options/option_table.h"

// An area is a group of options: its header has their fields and defaults, and its source file
// their names, ranges and help.
namespace coppice::app {

constexpr unsigned bit(Command command) { return 1U << static_cast<int>(command); }

inline constexpr unsigned kPrune = bit(Command::kPrune);
inline constexpr unsigned kEval = bit(Command::kEval);
inline constexpr unsigned kBench = bit(Command::kBenchStep);
inline constexpr unsigned kBenchLoader = bit(Command::kBenchLoader);
inline constexpr unsigned kBenchAllreduce = bit(Command::kBenchAllreduce);
inline constexpr unsigned kPack = bit(Command::kPack);
inline constexpr unsigned kReport = bit(Command::kReport);
inline constexpr unsigned kExport = bit(Command::kExport);
inline constexpr unsigned kRuns = kPrune | bit(Command::kTrain);
inline constexpr unsigned kWithData = kRuns | kEval;
inline constexpr unsigned kWithSteps = kRuns | kBench;
inline constexpr unsigned kWithModel = kWithData | kBench;
inline constexpr unsigned kAll = kWithModel | bit(Command::kDoctor);
inline constexpr unsigned kWithRanks = kAll | kBenchAllreduce;

std::span<const OptionSpec> run_options();
std::span<const OptionSpec> data_options();
std::span<const OptionSpec> augment_options();
std::span<const OptionSpec> model_options();
std::span<const OptionSpec> training_options();
std::span<const OptionSpec> pruning_options();
std::span<const OptionSpec> experiment_options();
std::span<const OptionSpec> parallel_options();
std::span<const OptionSpec> sharding_options();
std::span<const OptionSpec> machine_options();
std::span<const OptionSpec> diagnosis_options();
std::span<const OptionSpec> bench_options();

}  // namespace coppice::app
