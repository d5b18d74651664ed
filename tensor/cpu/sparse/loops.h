#pragma once

#include <cstdint>

#include "tensor/cpu/kernels/images.h"
#include "tensor/cpu/kernels/lookahead.h"

// Convolution at live weights only. Each lane of a vector works on its own patch of the images, so
// one weight scales whole vectors, wherever its neighbours are. The patches are first copied into
// planes, [channels, slots, lanes], where a slot is a pixel of the patch or of its border.
namespace coppice::cpu {

// A patch is done a strip of about eight pixels at a time, in registers.
enum class Strip { k1x8, k1x7, k2x4 };

struct Patching {
  Strip strip;
  int height;  // Of a patch.
  int width;
  int64_t down;  // Patches in an image.
  int64_t across;
};

inline constexpr int kMostSlotsAlongAxis = 32;

// Which pixels are in a patch's slots, along one axis.
struct WindowAxis {
  int step;  // From one patch to the next, in pixels.
  int slots;
  int offsets[kMostSlotsAlongAxis];
};

struct Window {
  WindowAxis rows;
  WindowAxis columns;
  int64_t plane_floats;
};

// Where a group's patch lies in interleaved images. Rows are counted within the images.
struct PatchPlace {
  COPPICE_SCALAR PatchPlace(const Patching& patching, const Window& window, int64_t group)
      : images(group / patching.across / patching.down),
        row(group / patching.across % patching.down * window.rows.step),
        column(group % patching.across * window.columns.step) {}

  int64_t images;  // Which set of them.
  int64_t row;
  int64_t column;
};

// Consecutive live weights that add to one place in the target's planes.
struct Segment {
  uint32_t target;  // In floats.
  uint32_t weights;
};

// The live weights that read one block of the source's channels, which stays in the L1 cache.
struct SparseBlock {
  const Segment* segments;
  int64_t segment_count;
  const uint32_t* sources;  // For each weight: where it reads, in floats.
  int64_t weight_count;
};

struct Planes {
  float* data;
  int64_t row_floats;
};

struct SparseLoops {
  // Copy one group of patches: consecutive ones, or the same one of each of the interleaved images.
  // Those need no shuffling, and may be read through a norm. There must be at least four channels,
  // and `spare` has room for them all: zeros to read, or anything to overwrite.
  void (*gather)(const Images& from, const Patching& patching, const Window& window, int64_t group,
                 const float* spare, float* planes, Lookahead& ahead);
  void (*scatter)(const float* planes, const Patching& patching, const Window& window,
                  int64_t group, float* spare, const Images& to, Lookahead& ahead);
  // Transpose `n` columns of [lanes, pitch] to [n, lanes], and back.
  void (*interleave)(const float* from, int64_t pitch, int64_t n, float* to);
  void (*deinterleave)(const float* from, int64_t pitch, int64_t n, float* to);

  // Sets each segment's target to its weighted sum of sources, or adds that to it.
  void (*multiply)(const Patching& patching, const SparseBlock& block, const float* weights,
                   Planes source, bool accumulates, Planes target, Lookahead& ahead);
  // Adds the product of each weight's source and target, over all pixels, to its sum. `scratch`
  // holds a vector for each weight, and three more.
  void (*correlate)(const Patching& patching, const SparseBlock& block, Planes source,
                    Planes target, float* scratch, float* sums, Lookahead& ahead);

  // Packs `n` bools into bits. Returns whether `bits` held the same already.
  bool (*update_bits)(const bool* mask, int64_t n, uint64_t* bits);
};

}  // namespace coppice::cpu
