#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "apps/api/task.h"
#include "data/image_source.h"
#include "nn/models/models.h"
#include "nn/module.h"
#include "nn/prune/criteria.h"

namespace coppice {

// Builds a model that turns images [N, channels, height, width] into logits [N, classes].
using ModelFactory = std::function<std::unique_ptr<nn::Module>(const nn::ModelSpec&)>;

// For a module whose constructor takes the ModelSpec.
template <class Model>
std::unique_ptr<nn::Module> build_model(const nn::ModelSpec& spec) {
  return std::make_unique<Model>(spec);
}

// Makes a pruning criterion. Each rank calls it for itself.
using CriterionFactory = std::function<std::unique_ptr<nn::Criterion>()>;

// What an app adds to Coppice.
struct Extensions {
  // By the name that --model takes.
  std::map<std::string, ModelFactory> models = {};
  // By the name that --data takes in place of a folder. `train`, `test` and `classes` are needed.
  std::map<std::string, std::function<data::ImageSplits()>> datasets = {};
  // Flags of `prune`, such as "--lr=0.05", that replace the defaults of every command that has
  // them.
  std::vector<std::string> defaults = {};
  // By the name that --criterion takes.
  std::map<std::string, CriterionFactory> criteria = {};
  // Takes the place of image classification, with its models and data sets. It is given --data,
  // which may be empty. Each rank calls it for itself.
  std::function<Task(const std::string& data)> task = {};
};

}  // namespace coppice
