// A training app whose model or data set goes wrong on request. FAULT names the fault, and
// FAULTY_RANK the rank that has it.

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "apps/app.h"
#include "apps/cli/option_table.h"
#include "base/text.h"
#include "nn/layers.h"

namespace coppice {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kFaultyStep = 3;
constexpr int64_t kImages = 4000;

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

std::string fault_of_this_rank() {
  return variable("RANK", "0") == variable("FAULTY_RANK", "0") ? variable("FAULT", "") : "";
}

[[gnu::always_inline]] inline void write_through(volatile int* pointer) {
  *pointer = 1;  // The line that crashes.
}

[[gnu::noinline]] void use_bad_pointer() {
  volatile uintptr_t address = 16;
  write_through(reinterpret_cast<int*>(address));
}

[[gnu::noinline]] int recurse(int depth) {
  volatile char frame[256] = {};
  return frame[1] != 0 ? depth : recurse(depth + 1) + frame[0];
}

[[gnu::noinline]] void wait_for_ever() {
  for (volatile bool waits = true; waits;) usleep(10'000);
}

[[gnu::noinline]] void throw_in_thread() { throw std::out_of_range("no such layer"); }

class FaultyImages : public data::ImageSource {
 public:
  explicit FaultyImages(int64_t size) : size_(size) {}

  int64_t size() const override { return size_; }
  data::ImageShape shape() const override { return {1, 2, 2}; }
  int64_t label(int64_t index) const override { return index % 2; }
  // Only the loaders call it. Opening the data samples pixels().
  data::ImageView read(int64_t index, const data::ChooseRegion& choose,
                       data::ImageScratch& scratch) const override {
    if (++reads_ == 100) {
      if (fault_ == "loader-crash") use_bad_pointer();
      if (fault_ == "loader-overflow") recurse(0);
      if (fault_ == "loader-hang") wait_for_ever();
    }
    if (fault_ == "slowing-data") {
      const auto age = std::chrono::steady_clock::now() - made_at_;
      std::this_thread::sleep_for(age < 4s ? 1ms : 20ms);
    }
    return ImageSource::read(index, choose, scratch);
  }
  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override {
    scratch.assign(4, static_cast<uint8_t>(index % 2 * 200));
    return scratch;
  }

 private:
  int64_t size_;
  std::string fault_ = fault_of_this_rank();
  std::chrono::steady_clock::time_point made_at_ = std::chrono::steady_clock::now();
  mutable std::atomic<int64_t> reads_ = 0;
};

class FaultyModel : public nn::Sequential {
 public:
  explicit FaultyModel(const nn::ModelSpec& data) {
    const int64_t width = fault_ == "other-model" ? 5 : 4;
    append<nn::Flatten>();
    append<nn::Linear>(data.channels * data.height * data.width, width);
    append<nn::Linear>(width, data.classes);
  }

  Variable forward(const Variable& x) override {
    Runtime& runtime = x.runtime();
    if (is_training() && ++steps_ == kFaultyStep + 1) go_wrong(runtime);
    if (fault_ == "tensor-leak") kept_.push_back(Tensor::zeros(runtime, {256 << 10}));
    if (fault_ == "host-leak") leak(1 << 20);
    return nn::Sequential::forward(x);
  }

 private:
  void go_wrong(Runtime& runtime) {
    if (fault_ == "crash") use_bad_pointer();
    if (fault_ == "overflow") recurse(0);
    if (fault_ == "thread-overflow") std::thread(recurse, 0).join();
    if (fault_ == "thread-throw") std::thread(throw_in_thread).join();
    if (fault_ == "throw") throw std::out_of_range("no such layer");
    if (fault_ == "exit") _exit(3);
    if (fault_ == "kill") raise(SIGKILL);
    if (fault_ == "stop") raise(SIGSTOP);
    if (fault_ == "hang") wait_for_ever();
    // As a CUDA call can, in a wait that has no timeout.
    if (variable("FAULT", "") == "blocked-behind-stop") {
      if (!fault_.empty()) raise(SIGSTOP);
      wait_for_ever();
    }
    if (fault_ == "huge-tensor") Tensor::zeros(runtime, {1 << 30});
    for (int i = 0; fault_ == "runaway" && i < 1000; ++i) {
      leak(1 << 20);
      std::this_thread::sleep_for(2ms);
    }
    // One step that takes several timeouts, and is at work throughout.
    for (int i = 0; fault_ == "slow" && i < 70; ++i) {
      const Tensor work = Tensor::zeros(runtime, {1000 * (i + 1)});
      std::this_thread::sleep_for(100ms);
    }
  }

  void leak(size_t bytes) {
    leaked_.emplace_back(bytes, 'x');
    std::this_thread::sleep_for(2ms);
  }

  std::string fault_ = fault_of_this_rank();
  int64_t steps_ = 0;
  std::vector<Tensor> kept_;
  std::vector<std::string> leaked_;
};

data::ImageSplits faulty_images() {
  // A rank with fewer images ends its epoch, and its sums, while the others go on with theirs.
  const int64_t size = fault_of_this_rank() == "fewer-images" ? 24 : kImages;
  return {.train = std::make_shared<FaultyImages>(size),
          .test = std::make_shared<FaultyImages>(8),
          .shape = {1, 2, 2},
          .classes = 2,
          .checksum = "the same on every rank, as the app wrongly says"};
}

}  // namespace
}  // namespace coppice

int main(int argc, char** argv) {
  using namespace coppice;
  return run_app(argc, argv,
                 {.models = {{"faulty", build_model<FaultyModel>}},
                  .datasets = {{"faulty", faulty_images}},
                  .defaults = {"--model=faulty", "--data=faulty", "--epochs=1", "--batch-size=8",
                               "--lr=0.01", "--threads=1", "--mean=0", "--std=1"}});
}
