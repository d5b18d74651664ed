#include "base/text.h"
#include "tensor/conformance/cases.h"

namespace coppice::conformance {
namespace {

constexpr const char* kCaller = "conformance";
constexpr int kOutOfRangeVariant = 1;

struct Lookup {
  Shape table;  // [outer, n, inner]
  Shape picks;  // [outer, m, inner]
  View index;
};

Lookup draw_lookup(Trial& trial) {
  Shape picks = {trial.between(1, 4), trial.between(1, 20), trial.awkward_size()};
  if (trial.flag(2)) picks[2] = 1;
  if (trial.is_large()) picks = trial.in_turn<Shape>({{30011, 3, 1}, {1, 2003, 65}});
  if (trial.is_empty()) picks[trial.in_turn({0, 1, 2})] = 0;
  const int64_t n = trial.between(1, 12);

  // One list may serve whole rows, every block, or both.
  Shape stored = picks;
  if (trial.flag(0)) stored[2] = 1;
  if (trial.flag(1)) stored[0] = 1;
  Strides strides = strides_for(stored, Layout::kRowMajor);
  if (trial.flag(3)) strides = {2, 2 * stored[0], 2 * stored[0] * stored[1]};
  if (trial.flag(0)) strides[2] = 0;
  if (trial.flag(1)) strides[0] = 0;

  // The last element is written last, so it survives in a list that others share.
  const bool is_wrong =
      trial.variant() == kOutOfRangeVariant && !trial.is_empty() && !trial.is_large();
  const auto wrong = trial.any_of<int64_t>({-1, n, int64_t{1} << 32});
  if (is_wrong) {
    trial.expect_error(
        fmt::format("{}: index {} is outside an axis of size {}", kCaller, wrong, n));
  }
  const Operand& index = trial.input({picks, DType::kInt64, strides}, [&](int64_t i) {
    return static_cast<double>(is_wrong && i + 1 == picks.count() ? wrong
                                                                  : trial.between(0, n - 1));
  });
  return {{picks[0], n, picks[2]}, picks, index};
}

void gather(Trial& trial) {
  const Lookup lookup = draw_lookup(trial);
  const Operand& input = trial.input({.shape = lookup.table, .huge_integers = true},
                                     trial.with_specials(trial.ordinary()));
  const Operand& output = trial.output({lookup.picks}, exactly());
  trial.launch(kernel::Gather{kCaller, input, lookup.index, output});
}

void scatter_add(Trial& trial) {
  const Lookup lookup = draw_lookup(trial);
  const Operand& input = trial.input({lookup.picks});
  Operand& output = trial.input({lookup.table});
  // The order of the additions is fixed, so in fp64 the bits must be the reference's.
  output.tolerance = trial.dtype() == DType::kFloat64 ? exactly() : sum_of_terms();
  trial.launch(kernel::ScatterAdd{kCaller, input, lookup.index, output});
}

void scatter(Trial& trial) {
  const Lookup lookup = draw_lookup(trial);
  const Operand& input = trial.input({.shape = lookup.picks, .huge_integers = true},
                                     trial.with_specials(trial.ordinary()));
  Operand& output = trial.input({lookup.table});
  output.tolerance = exactly();
  trial.launch(kernel::Scatter{kCaller, input, lookup.index, output});
}

void resample(Trial& trial) {
  Shape from = {trial.between(1, 4), trial.between(1, 12), trial.awkward_size()};
  if (trial.is_large()) from = trial.in_turn<Shape>({{3001, 7, 3}, {2, 19, 2051}});
  if (trial.is_empty()) from[trial.flag(0) ? 0 : 2] = 0;
  Shape to = {from[0], trial.between(1, 24), from[2]};
  const double step = static_cast<double>(from[1]) / static_cast<double>(to[1]);
  const kernel::Sampling sampling{trial.flag(0), step, (step - 1) / 2};
  const bool transposed = trial.variant() == 1;
  trial.note("{}{}", sampling.is_linear ? "linear" : "nearest", transposed ? " transposed" : "");
  if (transposed) std::swap(from, to);
  // A place is found in fp64, with or without a fused multiply-add, so its weights may differ too.
  const double of_weights = trial.dtype() == DType::kFloat64 ? 2.0 * 24 * 24 : 0;
  const Tolerance tolerance{
      [=](const Element& element) { return kMixedSumRoundings * element.magnitude + of_weights; },
      /*needs_magnitudes=*/true};
  trial.launch(
      kernel::Resample{sampling, transposed, trial.input({from}), trial.output({to}, tolerance)});
}

}  // namespace

std::vector<Case> indexing_cases() {
  return {{"Gather", any_dtype(), gather, 2},
          {"ScatterAdd", accumulators(), scatter_add, 2},
          {"Scatter", any_dtype(), scatter, 2},
          {"Resample", accumulators(), resample, 2}};
}

}  // namespace coppice::conformance
