#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "tensor/reference/elements.h"
#include "tensor/reference/families.h"
#include "tensor/reference/table.h"

namespace coppice::reference {
namespace {

// The n values of [outer, n, inner] that reduce to each element of [outer, inner].
template <class T>
std::vector<std::vector<T>> lanes_of(const View& view) {
  const int64_t n = view.shape[1];
  const int64_t inner = view.shape[2];
  const std::vector<T> values = read<T>(dense(view));
  std::vector<std::vector<T>> lanes(view.shape[0] * inner, std::vector<T>(n));
  for (int64_t i = 0; i < view.count(); ++i) {
    lanes[i / (n * inner) * inner + i % inner][i / inner % n] = values[i];
  }
  return lanes;
}

template <class T>
void sum(const kernel::Sum& call) {
  std::vector<T> sums;
  for (const std::vector<T>& lane : lanes_of<T>(call.input)) {
    T total = 0;
    for (const T value : lane) total += value;
    sums.push_back(total * static_cast<T>(call.scale));
  }
  write(dense(call.output), std::move(sums));
}

template <class T>
void cumulative_sum(const kernel::CumulativeSum& call) {
  const int64_t n = call.input.shape[1];
  const int64_t inner = call.input.shape[2];
  const int64_t count = call.input.count();
  std::vector<T> values = read<T>(dense(call.input));
  // Reversing all axes reverses each lane.
  if (call.reversed) std::ranges::reverse(values);
  for (int64_t i = 0; i < count; ++i) {
    if (i / inner % n > 0) values[i] += values[i - inner];
  }
  if (call.reversed) std::ranges::reverse(values);
  write(dense(call.output), std::move(values));
}

template <class T>
void sort(const kernel::Sort& call) {
  const int64_t n = call.input.shape[1];
  const std::vector<T> values = read<T>(dense(call.input));
  std::vector<int64_t> places;
  std::vector<int64_t> order(n);
  for (int64_t row = 0; row < call.input.shape[0]; ++row) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      const T low = values[row * n + (call.descending ? b : a)];
      const T high = values[row * n + (call.descending ? a : b)];
      return low < high || (std::isnan(high) && !std::isnan(low));
    });
    places.insert(places.end(), order.begin(), order.begin() + call.index.shape[1]);
  }
  write(dense(call.index), std::move(places));
}

template <class T>
int64_t place_of_extreme(const std::vector<T>& lane, bool largest) {
  int64_t best = 0;
  for (int64_t i = 0; i < std::ssize(lane); ++i) {
    if (std::isnan(lane[i])) return i;
    if (largest ? lane[i] > lane[best] : lane[i] < lane[best]) best = i;
  }
  return best;
}

template <class T>
void find_extreme(const kernel::FindExtreme& call) {
  std::vector<int64_t> places;
  for (const std::vector<T>& lane : lanes_of<T>(call.input)) {
    places.push_back(place_of_extreme(lane, call.largest));
  }
  write(dense(call.index), std::move(places));
}

// Eigen's own exp() clamps its argument, and so never gives exactly 0.
Row exp_of(const Row& row) {
  return row.unaryExpr([](double x) { return std::exp(x); });
}

int64_t rank_of(const Row& scores, int64_t label) {
  if (label < 0 || label >= scores.size() || std::isnan(scores(label))) return scores.size();
  return scores.isNaN().count() + (scores > scores(label)).count() +
         (scores.head(label) == scores(label)).count();
}

class Reduction final : public kernel::ReductionKernels {
  void run(const kernel::Sum& call) override {
    is_floating(call.input.dtype) ? sum<double>(call) : sum<int64_t>(call);
  }

  void run(const kernel::CenteredSums& call) override {
    const auto inputs = lanes_of<double>(call.input);
    const auto factors = call.factor ? lanes_of<double>(call.factor) : inputs;
    const std::vector<double> centers = read<double>(dense(call.center));
    std::vector<double> sums(inputs.size());
    std::vector<double> products(inputs.size());
    for (size_t lane = 0; lane < inputs.size(); ++lane) {
      for (size_t i = 0; i < inputs[lane].size(); ++i) {
        const double difference = inputs[lane][i] - centers[lane];
        const double factor = call.factor ? factors[lane][i] : difference;
        sums[lane] += factor;
        products[lane] += factor * difference;
      }
    }
    write(dense(call.sums), std::move(sums));
    write(dense(call.products), std::move(products));
  }

  void run(const kernel::CumulativeSum& call) override {
    is_floating(call.input.dtype) ? cumulative_sum<double>(call) : cumulative_sum<int64_t>(call);
  }

  void run(const kernel::Sort& call) override {
    is_floating(call.input.dtype) ? sort<double>(call) : sort<int64_t>(call);
  }

  void run(const kernel::FindExtreme& call) override {
    is_floating(call.input.dtype) ? find_extreme<double>(call) : find_extreme<int64_t>(call);
  }

  void run(const kernel::Softmax& call) override {
    if (call.input.count() == 0) return;
    Table table = load(call.input);
    const int64_t n = table.cols() - call.padding;
    for (int64_t row = 0; row < table.rows(); ++row) {
      const Row values = table.row(row).head(n);
      const Row shifted = values - values.maxCoeff();
      const Row powers = exp_of(shifted);
      table.row(row).setZero();
      table.row(row).head(n) =
          call.logarithm ? Row(shifted - std::log(powers.sum())) : Row(powers / powers.sum());
    }
    store(call.output, std::move(table));
  }

  void run(const kernel::SoftmaxBackward& call) override {
    if (call.output.count() == 0) return;
    const Table output = load(call.output);
    Table grad = load(call.grad_output);
    for (int64_t row = 0; row < grad.rows(); ++row) {
      const Row y = output.row(row);
      const Row g = grad.row(row);
      grad.row(row) = call.logarithm ? Row(g - exp_of(y) * g.sum()) : Row(y * (g - (g * y).sum()));
    }
    store(call.grad_input, std::move(grad));
  }

  void run(const kernel::LabelRank& call) override {
    const Table scores = load(call.scores);
    const std::vector<int64_t> labels = read<int64_t>(dense(call.labels));
    std::vector<int64_t> ranks(labels.size());
    if (scores.size() > 0) {
      for (int64_t row = 0; row < scores.rows(); ++row) {
        ranks[row] = rank_of(scores.row(row), labels[row]);
      }
    }
    write(dense(call.rank), std::move(ranks));
  }
};

}  // namespace

std::unique_ptr<kernel::ReductionKernels> make_reduction() { return std::make_unique<Reduction>(); }

}  // namespace coppice::reference
