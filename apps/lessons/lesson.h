#pragma once

#include <exception>
#include <functional>
#include <iostream>
#include <thread>
#include <vector>

#include "coppice/dist.h"

// What the lessons share.
namespace coppice::lesson {

// Runs `work` as each rank of a job, and returns when all have ended. Real ranks are processes.
// These are threads, so that one debugger sees them all.
inline void on_ranks(int count, const dist::ProcessGroup::Options& options,
                     const std::function<void(dist::ProcessGroup&)>& work) {
  std::vector<std::exception_ptr> failures(count);
  std::vector<std::jthread> threads;
  for (const dist::Membership& member : dist::Membership::new_job(count)) {
    threads.emplace_back([&, member] {
      try {
        Runtime runtime(cpu_device({.threads = 1}));
        dist::ProcessGroup group(runtime, member, options);
        work(group);
        group.close();
        runtime.close();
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

// Rank `rank`'s rows of a step's batch. All ranks draw the same batch, and each keeps its own part.
inline Tensor batch_part(Runtime& runtime, int step, int rows, int width, int rank, int ranks) {
  Random random(RandomKey(0), step);
  std::vector<float> values(static_cast<size_t>(rows) * width);
  for (float& value : values) value = random.normal();
  const Range own = Range{0, rows}.part(rank, ranks);
  return Tensor::from(runtime, {rows, width}, values).slice(0, own.begin, own.end);
}

inline int run(const std::function<void()>& body) try {
  body();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace coppice::lesson
