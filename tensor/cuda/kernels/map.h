#pragma once

#include <algorithm>
#include <utility>

#include "tensor/backend/loop_nest.h"
#include "tensor/cuda/kernels/elements.h"
#include "tensor/cuda/kernels/launch.h"

// output = function(inputs...) for views with any strides: the kernel behind every elementwise op.
namespace coppice::cuda {

// A LoopNest for the device, innermost loop first, in which that loop counts packs.
struct Walk {
  Walk(const LoopNest& nest, int width) : rank(nest.sizes.rank()) {
    for (int axis = 0; axis < rank; ++axis) {
      const int loop = rank - 1 - axis;
      const int step = axis == 0 ? width : 1;
      sizes[axis] = nest.sizes[loop] / step;
      count *= sizes[axis];
      for (int view = 0; view < LoopNest::kMaxViews && nest.strides[view].rank() > 0; ++view) {
        strides[axis][view] = nest.strides[view][loop] * step;
      }
    }
  }

  int rank;
  int64_t count = 1;
  int64_t sizes[kMaxRank] = {};
  int64_t strides[kMaxRank][LoopNest::kMaxViews] = {};
};

template <class T, int kView>
struct MapInput {
  static constexpr int kPlace = kView;
  const T* data;
};

template <class Output, int kWidth, class Function, class... Packs>
__device__ Pack<Output, kWidth> apply_to_packs(const Function& function, const Packs&... packs) {
  Pack<Output, kWidth> result;
  COPPICE_UNROLL
  for (int i = 0; i < kWidth; ++i) result[i] = function(packs[i]...);
  return result;
}

// Nothing is __restrict__, because the output may be an input.
template <int kWidth, class Function, class Output, class... Inputs>
COPPICE_KERNEL map_kernel(const __grid_constant__ Walk walk, Function function, Output* output,
                          Inputs... inputs) {
  constexpr int kViews = 1 + sizeof...(Inputs);
  for (int64_t item = first_item(); item < walk.count; item += item_step()) {
    int64_t offsets[kViews] = {};
    int64_t rest = item;
    for (int axis = 0; rest != 0; ++axis) {
      // The outermost loop needs no division, so views without gaps need none at all.
      const int64_t outer = axis + 1 == walk.rank ? 0 : rest / walk.sizes[axis];
      const int64_t position = rest - outer * walk.sizes[axis];
      COPPICE_UNROLL
      for (int view = 0; view < kViews; ++view)
        offsets[view] += position * walk.strides[axis][view];
      rest = outer;
    }
    store_pack(output + offsets[0],
               apply_to_packs<Output, kWidth>(
                   function, load_pack<kWidth>(inputs.data + offsets[Inputs::kPlace])...));
  }
}

template <int kWidth, class Function, class Output, class... Inputs>
void launch_map(StreamContext& context, const char* op, const LoopNest& nest,
                const Function& function, Output* output, Inputs... inputs) {
  const Walk walk(nest, kWidth);
  void (*kernel)(Walk, Function, Output*, Inputs...) =
      map_kernel<kWidth, Function, Output, Inputs...>;
  launch(context, op, blocks_for(walk.count), kernel, walk, function, output, inputs...);
}

// Whether each run of the innermost loop is adjacent elements, and starts where a pack may.
inline bool runs_hold_packs(const View& view, const Strides& strides, int width) {
  const int inner = strides.rank() - 1;
  return strides[inner] == 1 && is_aligned(view.data, width * size_of(view.dtype)) &&
         std::all_of(strides.begin(), strides.end() - 1,
                     [width](int64_t stride) { return stride % width == 0; });
}

// Inputs... are the types of `inputs`, and Output that of `output`. Only with `kTuned` is there a
// second kernel that moves packs.
template <bool kTuned, class Output, class... Inputs, class Function, class... Views>
void map(StreamContext& context, const char* op, const Function& function, const View& output,
         const Views&... inputs) {
  if (output.count() == 0) return;
  LoopNest nest({&output, &inputs...});
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    int64_t done = 0;  // Along the innermost loop.
    if constexpr (kTuned) {
      // Below this, one launch costs less than one for the packs and one for the remainder.
      constexpr int64_t kFewElements = 4096;
      constexpr int kWidth = std::min({kPackWidth<Output>, kPackWidth<Inputs>...});
      int64_t& run = nest.sizes[nest.sizes.rank() - 1];
      if ((run % kWidth == 0 || run > kFewElements) &&
          runs_hold_packs(output, nest.strides[0], kWidth) &&
          (runs_hold_packs(inputs, nest.strides[kIndex + 1], kWidth) && ...)) {
        launch_map<kWidth>(context, op, nest, function, output.as<Output>(),
                           MapInput<Inputs, kIndex + 1>{inputs.template as<Inputs>()}...);
        done = run - run % kWidth;
        run -= done;
      }
    }
    launch_map<1>(context, op, nest, function, output.as<Output>() + done,
                  MapInput<Inputs, kIndex + 1>{inputs.template as<Inputs>() + done}...);
  }(std::make_integer_sequence<int, sizeof...(Inputs)>{});
}

}  // namespace coppice::cuda
