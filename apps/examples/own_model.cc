#include "coppice/app.h"

using namespace coppice;

// A convolution that halves the image, with batch norm and ReLU.
class Stage : public nn::Module {
 public:
  Stage(int64_t in, int64_t out)
      : conv_(add<nn::Conv2d>("conv", in, out, 3, nn::Conv2dOptions{.stride = 2, .padding = 1})),
        norm_(add<nn::BatchNorm2d>("norm", out)) {}

  Variable forward(const Variable& x) override { return relu(norm_(conv_(x))); }

 private:
  nn::Conv2d& conv_;
  nn::BatchNorm2d& norm_;
};

class TinyNet : public nn::Sequential {
 public:
  explicit TinyNet(const nn::ModelSpec& data) {
    append<Stage>(data.channels, 16);
    append<Stage>(16, 32);
    append<nn::Flatten>();
    append<nn::Dropout>(0.1);
    append<nn::Linear>(32 * ((data.height + 3) / 4) * ((data.width + 3) / 4), data.classes);
  }
};

// This binary now has prune, train, eval, bench step and doctor, on any number of ranks.
int main(int argc, char** argv) {
  return run_app(
      argc, argv,
      {.models = {{"tiny", build_model<TinyNet>}}, .defaults = {"--model=tiny", "--lr=0.02"}});
}
