#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace coppice::app {

enum class Command { kPrune, kTrain, kEval, kBenchStep, kDoctor };

// Everything that a command can be told, with its default. option_table.cc says what each means.
// One that is empty here is worked out from the data and the machine, or does not apply.
struct Options {
  Command command = Command::kPrune;
  std::string recipe;
  std::string out;

  std::string data;
  std::optional<int64_t> train_limit;
  std::optional<int64_t> eval_limit;
  std::vector<double> mean;
  std::vector<double> std;
  std::string augment = "none";

  std::string model = "resnet20";
  std::string weights;
  int64_t seed = 1;

  int64_t epochs = 3;
  int64_t batch_size = 128;
  std::optional<int64_t> batch_size_per_rank;
  std::string optimizer = "sgd";
  std::optional<double> lr;
  double momentum = 0.9;
  bool nesterov = false;
  double weight_decay = 1e-4;

  int64_t levels = 5;
  double rate = 0.2;
  std::optional<int64_t> rewind_step;

  std::string devices = "cpu";
  std::optional<int64_t> ranks;
  std::optional<int64_t> threads;
  int64_t workers = 1;
  int64_t prefetch = 2;
  std::string precision = "fp32";
  bool capture = false;
  std::string transport = "shm";
  std::string collectives = "native";
  int64_t timeout = 1800;
  bool tf32 = false;
  bool time_convolutions = false;
  int64_t log_every = 20;

  std::string predictions;

  int64_t image_size = 32;
  double sparsity = 0;
  int64_t steps = 10;
  int64_t warmup = 3;
  bool json = false;
};

}  // namespace coppice::app
