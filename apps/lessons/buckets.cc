// Lesson 3: buckets, and summing them while backward goes on. See docs/lessons/buckets.md.

#include <algorithm>
#include <chrono>

#include "apps/lessons/lesson.h"

using namespace coppice;

namespace {

constexpr int kLayers = 32;
constexpr int kWidth = 128;
constexpr int kRows = 1024;
constexpr int kSteps = 5;

// Parameters whose gradients lie side by side, so that one all-reduce sums them all.
struct Bucket {
  explicit Bucket(const std::vector<nn::Parameter>& parameters) : members(std::ssize(parameters)) {
    int64_t count = 0;
    for (const nn::Parameter& parameter : parameters) count += parameter.shape().count();
    flat = Tensor::zeros(parameters[0].value().runtime(), {count});
    for (const nn::Parameter& parameter : parameters) {
      parameter.bind_grad(flat.slice(0, count - parameter.shape().count(), count));
      count -= parameter.shape().count();
    }
  }

  Tensor flat;
  int64_t members;
  int64_t arrived = 0;
  dist::Work sum;
};

double milliseconds_a_step(dist::ProcessGroup& group, int bucket_count, bool overlaps) {
  lesson::Network model(group.runtime(), kLayers, kWidth);
  const std::vector<nn::Parameter> parameters = model.parameters();
  std::vector<Bucket> buckets;
  std::vector<Hook> hooks;
  buckets.reserve(bucket_count);
  for (int i = 0; i < bucket_count; ++i) {
    const Range part = Range{0, std::ssize(parameters)}.part(i, bucket_count);
    const std::vector members(parameters.begin() + part.begin, parameters.begin() + part.end);
    Bucket& bucket = buckets.emplace_back(members);
    // Backward calls this as it finishes each gradient. The sum then runs on another thread.
    const auto count_arrival = [&group, &bucket] {
      if (++bucket.arrived % bucket.members == 0) bucket.sum = group.start_all_reduce(bucket.flat);
    };
    if (!overlaps) continue;
    for (const nn::Parameter& member : members)
      hooks.push_back(member.on_grad_ready(count_arrival));
  }

  const Tensor rows = lesson::batch_part(group.runtime(), 0, kRows, kWidth, 0, 1);
  std::vector<double> times(kSteps);
  for (double& time : times) {
    const auto began = std::chrono::steady_clock::now();
    for (const nn::Parameter& parameter : parameters) parameter.zero_grad();
    mse_loss(model(rows), rows).backward();
    for (Bucket& bucket : buckets) overlaps ? bucket.sum.wait() : group.all_reduce(bucket.flat);
    time =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began).count();
  }
  std::ranges::sort(times);
  return times[kSteps / 2];
}

void work(dist::ProcessGroup& group) {
  for (int buckets = 1; buckets <= 2 * kLayers; buckets *= 2) {
    const double after = milliseconds_a_step(group, buckets, false);
    const double during = milliseconds_a_step(group, buckets, true);
    if (group.rank() == 0) std::cout << buckets << ',' << after << ',' << during << '\n';
  }
}

}  // namespace

int main() {
  std::cout << "buckets,after backward,during backward\n";
  return lesson::run([] {
    lesson::on_ranks(2, {.link = dist::LinkSpeed::parse("500mbit,300us", "the link")}, work);
  });
}
