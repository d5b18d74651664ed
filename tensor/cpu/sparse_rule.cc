#include "tensor/cpu/sparse_rule.h"

#include "tensor/cpu/winograd.h"

namespace coppice::cpu {
namespace {

// Each is in the time of one multiplication of a dense layer. They were fitted to the ResNets'
// layers on AVX2. A change here changes the bits of pruned runs.
constexpr double kDenseActivation = 8;
constexpr double kPointOfSquare = 12.5;
constexpr double kPointOfFilter = 25;
constexpr double kSparseMultiplication = 1.45;
constexpr double kSlotCopy = 16;
constexpr double kLiveWeight = 240;

double dense_cost(const ConvLayer& layer) {
  const auto inputs = static_cast<double>(layer.input.channels);
  const auto outputs = static_cast<double>(layer.output.channels);
  if (winograd::suits(layer)) {
    const auto squares = static_cast<double>(winograd::squares_in(layer.output));
    return kPoints * ((squares + kPointOfFilter) * inputs * outputs +
                      kPointOfSquare * squares * (inputs + outputs));
  }
  return static_cast<double>(layer.output_pixels()) * static_cast<double>(layer.weights()) +
         kDenseActivation *
             static_cast<double>(elements_in(layer.input) + elements_in(layer.output));
}

double sparse_cost(const ConvLayer& layer, const SparseLayout& layout, double live) {
  const auto slots = [](const Window& window, const Images& images) {
    return static_cast<double>(images.channels * window.rows.slots * window.columns.slots);
  };
  const double copies = slots(layout.source, layer.source(layout.direction)) +
                        slots(layout.target, layer.target(layout.direction));
  const double multiplications = live * layout.patching.height * layout.patching.width;
  const auto patches = static_cast<double>(layout.groups(layer.input.count) * layout.lanes);
  return patches * (kSparseMultiplication * multiplications + kSlotCopy * copies) +
         kLiveWeight * live;
}

}  // namespace

bool is_faster_sparse(const ConvLayer& layer, const SparseLayout& layout, int64_t live) {
  return sparse_cost(layer, layout, static_cast<double>(live)) < dense_cost(layer);
}

}  // namespace coppice::cpu
