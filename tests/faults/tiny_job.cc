// Coppice with a model and data so small that a whole run takes a moment. Variables plant faults:
//
//   HOLD_TRAIN=N, HOLD_TEST=N   the last rank stops at its Nth read of that split, writes its pid
//   to
//                               the file `held`, and goes on once a signal asks it to stop
//   HOLD_FOREVER                it does not go on even then
//   SPOIL=N                     the Nth training pass puts an infinity where the loss cannot see it
//   CENSUS                      each evaluation adds "pages threads descriptors" to census-RANK
//
// disk_faults.cc has more.

#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "apps/app.h"
#include "apps/train/stop_signals.h"
#include "base/file.h"
#include "base/text.h"
#include "nn/layers.h"

namespace coppice::test {
namespace {

constexpr int64_t kSide = 6;
constexpr int64_t kClasses = 8;

int64_t variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? 0 : std::atoll(value);
}

void hold() {
  if (variable("TORCHELASTIC_RESTART_COUNT") > 0) return;
  replace_file("held", std::to_string(getpid()));
  while (app::stop_signal() == 0 || variable("HOLD_FOREVER") != 0) usleep(1000);
}

void take_census() {
  const auto count = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  malloc_trim(0);  // Freed memory that the C library keeps comes and goes by a megabyte.
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  append_to_file(
      fmt::format("census-{}", variable("RANK")),
      fmt::format("{} {} {}\n", pages, count("/proc/self/task"), count("/proc/self/fd")));
}

class Patterns : public data::ImageSource {
 public:
  Patterns(int64_t size, bool is_test) : size_(size), is_test_(is_test) {}

  int64_t size() const override { return size_; }
  data::ImageShape shape() const override { return {1, kSide, kSide}; }
  int64_t label(int64_t index) const override { return index % kClasses; }
  // Only the loaders call it. Opening the data samples pixels().
  data::ImageView read(int64_t index, const data::ChooseRegion& choose,
                       data::ImageScratch& scratch) const override {
    const int64_t reads = ++reads_;
    const bool is_last_rank = variable("RANK") + 1 >= variable("WORLD_SIZE");
    if (is_last_rank && reads == variable(is_test_ ? "HOLD_TEST" : "HOLD_TRAIN")) hold();
    if (is_test_ && variable("CENSUS") != 0) take_census();
    return ImageSource::read(index, choose, scratch);
  }
  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override {
    scratch.resize(kSide * kSide);
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      scratch[i] = static_cast<uint8_t>(i * (label(index) + 1) * 29 + index * i * i);
    }
    return scratch;
  }

 private:
  int64_t size_;
  bool is_test_;
  mutable std::atomic<int64_t> reads_ = 0;
};

template <int64_t kWidth>
class TinyNet : public nn::Sequential {
 public:
  explicit TinyNet(const nn::ModelSpec& data) : gauge_(add_buffer("gauge", {1}, 0)) {
    add_buffer("meant_to_be_infinite", {1}, -INFINITY);
    append<nn::Conv2d>(data.channels, kWidth, 3, nn::Conv2dOptions{.stride = 2, .padding = 1});
    append<nn::BatchNorm2d>(kWidth);
    append<nn::Flatten>();
    append<nn::Linear>(kWidth * 9, kWidth * 8);
    append<nn::Dropout>(0.2);
    append<nn::Linear>(kWidth * 8, data.classes);
  }

  Variable forward(const Variable& input) override {
    if (is_training() && ++passes_ == variable("SPOIL")) gauge_.value().fill(INFINITY);
    return Sequential::forward(input);
  }

 private:
  nn::Buffer gauge_;
  int64_t passes_ = 0;
};

// In batches of 8, an epoch has four steps, and the last two have five and four images.
data::ImageSplits patterns(const char* checksum) {
  return {.train = std::make_shared<Patterns>(25, false),
          .test = std::make_shared<Patterns>(19, true),
          .classes = kClasses,
          .checksum = checksum};
}

}  // namespace
}  // namespace coppice::test

int main(int argc, char** argv) {
  using namespace coppice;
  return run_app(
      argc, argv,
      {.models = {{"tiny", build_model<test::TinyNet<2>>},
                  {"wide", build_model<test::TinyNet<24>>}},
       .datasets = {{"patterns", [] { return test::patterns("one"); }},
                    {"moved", [] { return test::patterns("one"); }},
                    {"other", [] { return test::patterns("another"); }}},
       .defaults = {"--model=tiny", "--data=patterns", "--batch-size=8", "--augment=crop-flip",
                    "--optimizer=adam", "--lr=0.01", "--weight-decay=0.01", "--epochs=2",
                    "--levels=2", "--rewind-step=1", "--log-every=3", "--threads=1"}});
}
