#pragma once

#include <memory>
#include <string>

#include "apps/lessons/lesson.h"
#include "coppice/data.h"

namespace coppice::lesson {

// One rank of a job in the middle of an epoch, whose parts can be ended one by one.
struct Job {
  static constexpr int kWidth = 256;
  static constexpr int kBatchSize = 256;

  template <class T>
  class Part {
   public:
    template <class... Arguments>
    Part(Job& job, const char* name, Arguments&&... arguments)
        : job_(job),
          name_(name),
          value_(std::make_unique<T>(std::forward<Arguments>(arguments)...)) {}

    T* operator->() const {
      if (!value_) fail("the ", name_, " has ended already");
      return value_.get();
    }
    T& operator*() const { return *operator->(); }

    void end() {
      const bool was_open = is_open(**this);
      value_.reset();
      job_.after_end(name_, was_open);
    }

   private:
    Job& job_;
    const char* name_;
    std::unique_ptr<T> value_;
  };

  struct Noise : data::Dataset {
    int64_t size() const override { return int64_t{100} * kBatchSize; }
    std::vector<data::Field> fields() const override { return {{.name = "x", .shape = {kWidth}}}; }
    void get(int64_t, Random& random, data::Sample& sample) const override {
      for (float& value : sample.values<float>("x")) value = random.normal();
    }
  };

  static bool is_open(const Runtime& part) { return part.link()->is_open(); }
  static bool is_open(const dist::ProcessGroup& part) { return part.is_open(); }
  static bool is_open(const auto&) { return false; }  // The others have nothing to close.

  explicit Job(const dist::Membership& member)
      : runtime(*this, "runtime", cpu_device({.threads = 1})),
        model(*this, "model", *runtime, 2, kWidth),
        group(*this, "process group", *runtime, member),
        ddp(*this, "DDP", *model, *group),
        step(*this, "captured step", *runtime,
             [this] {
               const Tensor x = Tensor::zeros(*runtime, {kBatchSize, kWidth});
               ddp->backward(mse_loss((*model)(x), x));
             }),
        loader(*this, "loader", *runtime, std::make_shared<Noise>(),
               data::Batching{kBatchSize, member.size, member.rank},
               data::LoaderOptions{.workers = 2}) {
    loader->start();
    loader->next();  // The workers are now ahead.
    step->replay();
  }

  std::function<void(const std::string& part, bool was_open)> after_end;
  Part<Runtime> runtime;
  Part<Network> model;
  Part<dist::ProcessGroup> group;
  Part<dist::DataParallel> ddp;
  Part<CapturedStep> step;
  Part<data::Loader> loader;
};

}  // namespace coppice::lesson
