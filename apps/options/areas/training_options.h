#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace coppice::app {

// The length of a level, and its update rule.
struct TrainingArea {
  int64_t epochs = 3;
  int64_t batch_size = 128;
  std::optional<int64_t> batch_size_per_rank;
  double label_smoothing = 0;

  std::string optimizer = "sgd";
  std::optional<double> lr;
  double momentum = 0.9;
  bool nesterov = false;
  std::vector<double> betas;
  std::optional<double> eps;
  double weight_decay = 1e-4;
  std::optional<double> norm_weight_decay;
  std::optional<double> bias_weight_decay;
  std::optional<double> transformer_embedding_decay;
  std::optional<double> clip_grad_norm;

  std::string lr_scheduler = "cosine";
  int64_t lr_warmup_epochs = 0;
  std::string lr_warmup_method = "linear";
  double lr_warmup_decay = 0.01;
  int64_t lr_step_size = 30;
  std::vector<double> lr_milestones;
  double lr_gamma = 0.1;
  double lr_min = 0;

  bool model_ema = false;
  int64_t model_ema_steps = 32;
  double model_ema_decay = 0.99998;
};

}  // namespace coppice::app
