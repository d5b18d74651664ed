#pragma once

#include <exception>
#include <functional>
#include <iostream>
#include <numeric>
#include <thread>
#include <vector>

#include "coppice/dist.h"

// What the lessons share.
namespace coppice::lesson {

// Runs `work` as each rank of a job, and returns when all have ended. Real ranks are processes.
// These are threads, so that one debugger sees them all.
inline void on_ranks(int count, const dist::ProcessGroup::Options& options,
                     const std::function<void(dist::ProcessGroup&)>& work) {
  // A rank's own failure comes before those that it causes in the others.
  std::vector<std::exception_ptr> failures(2 * static_cast<size_t>(count));
  std::vector<std::jthread> threads;
  for (const dist::Membership& member : dist::Membership::new_job(count)) {
    threads.emplace_back([&, member] {
      try {
        Runtime runtime(cpu_device({.threads = 1}));
        dist::ProcessGroup group(runtime, member, options);
        work(group);
        group.close();
        runtime.close();
      } catch (const dist::PeerError&) {
        failures[count + member.rank] = std::current_exception();
      } catch (...) {
        failures[member.rank] = std::current_exception();
      }
    });
  }
  threads.clear();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

// `layers` square layers, each with a tanh.
struct Network : nn::Sequential {
  Network(Runtime& runtime, int layers, int width) {
    for (int i = 0; i < layers; ++i) append<Layer>(width);
    initialize(runtime, 0);
  }

  struct Layer : nn::Linear {
    explicit Layer(int width) : nn::Linear(width, width) {}
    Variable forward(const Variable& x) override { return tanh(nn::Linear::forward(x)); }
  };
};

// Normal values, which are the same for one seed on every rank.
inline Tensor noise(Runtime& runtime, const Shape& shape, int seed, float deviation = 1) {
  Random random(RandomKey(0), seed);
  std::vector<float> values(shape.count());
  for (float& value : values) value = deviation * random.normal();
  return Tensor::from(runtime, shape, values);
}

// This rank's part of a tensor that all have.
inline Tensor own_part(const dist::ProcessGroup& group, const Tensor& whole, int axis = 0) {
  const Range own = Range{0, whole.size(axis)}.part(group.rank(), group.size());
  return whole.slice(axis, own.begin, own.end);
}

inline double distance(const Variable& a, const Variable& b) { return max(abs(a - b)).item(); }

inline int64_t tensor_bytes(const Ledger& ledger) {
  const Balance live = ledger.balance();
  return std::reduce(live.bytes.begin(), live.bytes.end());
}

// What the exercises are given.
using PassOn = std::function<void(const Tensor& outgoing, const Tensor& incoming)>;
using Buckets = std::vector<std::vector<nn::Parameter>>;
using Update = std::function<void(const Tensor& weights, const Tensor& gradient)>;
using Average = std::function<void(const Tensor&)>;
struct PowerMemory {
  Tensor q;
  Tensor error;
};

// Replaces a tensor by its mean over the ranks.
inline Average average_over(dist::ProcessGroup& group) {
  return [&group](const Tensor& tensor) {
    group.all_reduce(tensor);
    tensor.copy_from((Variable(tensor) / group.size()).value());
  };
}

inline int run(const std::function<void()>& body) try {
  body();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace coppice::lesson
