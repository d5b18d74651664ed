#include <vector>

#include "tensor/backend/scalar_math.h"
#include "tensor/reference/elements.h"
#include "tensor/reference/families.h"

namespace coppice::reference {
namespace {

// For each element of `index`, the offset that it picks in a row-major [outer, n, inner].
std::vector<int64_t> picked_offsets(const char* op, const View& index, int64_t n) {
  const int64_t m = index.shape[1];
  const int64_t inner = index.shape[2];
  std::vector<int64_t> picks = read<int64_t>(index);
  for (int64_t i = 0; i < index.count(); ++i) {
    if (picks[i] < 0 || picks[i] >= n) kernel::fail_on_index(op, picks[i], n);
    picks[i] = (i / (m * inner) * n + picks[i]) * inner + i % inner;
  }
  return picks;
}

class Indexing final : public kernel::IndexingKernels {
  void run(const kernel::Gather& call) override {
    const std::vector<int64_t> picks = picked_offsets(call.op, call.index, call.input.shape[1]);
    for (int64_t i = 0; i < call.index.count(); ++i) {
      copy_element(call.input, picks[i], call.output, i);
    }
  }

  void run(const kernel::ScatterAdd& call) override {
    const std::vector<int64_t> picks = picked_offsets(call.op, call.index, call.output.shape[1]);
    const std::vector<double> addends = read<double>(dense(call.input));
    std::vector<double> sums = read<double>(dense(call.output));
    for (size_t i = 0; i < picks.size(); ++i) sums[picks[i]] += addends[i];
    write(dense(call.output), std::move(sums));
  }

  void run(const kernel::Scatter& call) override {
    const std::vector<int64_t> picks = picked_offsets(call.op, call.index, call.output.shape[1]);
    for (int64_t i = 0; i < call.index.count(); ++i) {
      copy_element(call.input, i, call.output, picks[i]);
    }
  }

  void run(const kernel::Resample& call) override {
    const Shape& resampled = (call.transposed ? call.input : call.output).shape;
    const int64_t n = (call.transposed ? call.output : call.input).shape[1];
    const int64_t m = resampled[1];
    const int64_t inner = resampled[2];
    const std::vector<double> input = read<double>(dense(call.input));
    std::vector<double> output(call.output.count());
    for (int64_t i = 0; i < resampled.count(); ++i) {
      const auto add = [&](int64_t row, double weight) {
        const int64_t original = (i / (m * inner) * n + row) * inner + i % inner;
        output[call.transposed ? original : i] += weight * input[call.transposed ? i : original];
      };
      const auto [first, share] = scalar::taps_of(call.sampling, i / inner % m, n);
      add(first, 1 - share);
      if (share != 0) add(first + 1, share);
    }
    write(dense(call.output), std::move(output));
  }
};

}  // namespace

std::unique_ptr<kernel::IndexingKernels> make_indexing() { return std::make_unique<Indexing>(); }

}  // namespace coppice::reference
