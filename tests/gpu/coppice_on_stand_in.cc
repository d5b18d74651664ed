// The coppice command, with the stand-in for its GPUs and a task that is small enough for them.

#include "apps/app.h"
#include "tests/gpu/tiny_resnet.h"

namespace coppice::test {
namespace {

constexpr data::ImageShape kShape{.channels = 1, .height = 4, .width = 4};

// Noise, with one bright row whose number is the label.
class Stripes final : public data::ImageSource {
 public:
  Stripes(int64_t size, uint32_t seed) : size_(size), seed_(seed) {}

  int64_t size() const override { return size_; }
  data::ImageShape shape() const override { return kShape; }
  int64_t label(int64_t index) const override { return index % kShape.height; }
  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override {
    scratch.resize(kShape.count());
    uint32_t noise = seed_ + static_cast<uint32_t>(index) * 2654435761U;
    for (int64_t i = 0; i < kShape.count(); ++i) {
      noise = noise * 1664525U + 1013904223U;
      scratch[i] = (noise >> 25) + (i / kShape.width == label(index) ? 128 : 0);
    }
    return scratch;
  }

 private:
  int64_t size_;
  uint32_t seed_;
};

data::ImageSplits stripes() {
  return {.train = std::make_shared<Stripes>(61, 1),
          .test = std::make_shared<Stripes>(19, 2),
          .shape = kShape,
          .classes = kShape.height,
          .description = "stripes",
          .mean = {0.375},
          .std = {0.25}};
}

}  // namespace
}  // namespace coppice::test

int main(int argc, char** argv) {
  return coppice::run_app(argc, argv,
                          {.models = {{"tiny", coppice::test::tiny_resnet}},
                           .datasets = {{"stripes", coppice::test::stripes}},
                           .defaults = {"--model=tiny", "--data=stripes", "--batch-size=8"}});
}
