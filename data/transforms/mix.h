#pragma once

#include <optional>

#include "data/transforms/image_view.h"
#include "tensor/tensor.h"
#include "tensor/types/random.h"

// Mixup (Zhang et al., 2018) and cutmix (Yun et al., 2019), as torchvision has them: each image of
// a batch is mixed with the one before it, and the first with the last.
namespace coppice::data {

// Each is the parameter of a symmetric beta distribution, or 0 for never. With both, a coin
// chooses.
struct MixOptions {
  bool is_on() const { return mixup_alpha > 0 || cutmix_alpha > 0; }

  double mixup_alpha = 0;
  double cutmix_alpha = 0;
};

struct Mix {
  double own_share = 1;         // Of each image, and of its target.
  std::optional<Region> patch;  // What cutmix takes from the other image. Mixup blends instead.
};

// A patch that would leave `own_share`, were it not cut off at the image's edges.
Mix cutmix_at(ImageSize image, int64_t centre_y, int64_t centre_x, double own_share);
Mix draw_mix(const MixOptions& options, ImageSize image, Random& random);

// Queues the change of fp32 `images` [N, C, H, W] and probabilities `targets` [N, classes].
void mix_rows(const Tensor& images, const Tensor& targets, const Mix& mix);

}  // namespace coppice::data
