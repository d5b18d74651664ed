// Lesson 3: buckets, and summing them while backward goes on. See docs/lessons/buckets.md.

#include "apps/lessons/solutions/buckets.h"

#include <algorithm>

using namespace coppice;

namespace {

constexpr int kLayers = 32;
constexpr int kWidth = 128;
// The clock is a model, in milliseconds, so that the figure is the same on every machine.
constexpr double kBackwardOfALayer = 1.5;
constexpr double kLatency = 0.9;              // An all-reduce's three messages, of 300 us each.
constexpr double kBytesAMillisecond = 62500;  // 500 Mbit/s.

// Makes the gradients views of one tensor, so that one all-reduce sums them all.
Tensor flatten_gradients(const std::vector<nn::Parameter>& parameters) {
  int64_t count = 0;
  for (const nn::Parameter& parameter : parameters) count += parameter.shape().count();
  Tensor flat = Tensor::zeros(parameters[0].value().runtime(), {count});
  for (const nn::Parameter& parameter : parameters) {
    parameter.bind_grad(flat.slice(0, count - parameter.shape().count(), count));
    count -= parameter.shape().count();
  }
  return flat;
}

double milliseconds_to_sum(dist::ProcessGroup& group, int bucket_count, bool overlaps) {
  lesson::Network model(group.runtime(), kLayers, kWidth);
  std::vector<nn::Parameter> parameters = model.parameters();
  std::ranges::reverse(parameters);  // Roughly the order in which backward reaches them.
  lesson::Buckets buckets;
  std::vector<Tensor> flat;
  for (int i = 0; i < bucket_count; ++i) {
    const Range part = Range{0, std::ssize(parameters)}.part(i, bucket_count);
    buckets.emplace_back(parameters.begin() + part.begin, parameters.begin() + part.end);
    flat.push_back(flatten_gradients(buckets.back()));
  }

  double now = 0;
  double link_is_free = 0;
  std::vector<Hook> ticks;
  ticks.reserve(parameters.size());
  for (const nn::Parameter& parameter : parameters) {
    ticks.push_back(parameter.on_grad_ready([&] { now += kBackwardOfALayer / 2; }));
  }
  std::vector<dist::Work> sums;
  const auto start = [&](int i) {
    sums.push_back(group.start_all_reduce(flat[i]));  // It runs on another thread.
    link_is_free = std::max(link_is_free, now) + kLatency +
                   static_cast<double>(flat[i].bytes()) / kBytesAMillisecond;
  };

  const std::vector<Hook> hooks =
      overlaps ? lesson::start_when_full(buckets, start) : std::vector<Hook>();
  const Tensor rows = lesson::noise(group.runtime(), {8, kWidth}, group.rank());
  mse_loss(model(rows), rows).backward();
  for (int i = 0; !overlaps && i < bucket_count; ++i) start(i);
  for (dist::Work& sum : sums) sum.wait();
  return link_is_free;
}

void work(dist::ProcessGroup& group) {
  for (int buckets = 1; buckets <= 2 * kLayers; buckets *= 2) {
    const double after = milliseconds_to_sum(group, buckets, false);
    const double during = milliseconds_to_sum(group, buckets, true);
    if (group.rank() == 0) std::cout << buckets << ',' << after << ',' << during << '\n';
  }
}

}  // namespace

int main() {
  std::cout << "buckets,after backward,during backward\n";
  return lesson::run([] { lesson::on_ranks(2, {}, work); });
}
