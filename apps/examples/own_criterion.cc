// A new pruning criterion is one small class. Run it with:
//   ./bazelw run //apps/examples:own_criterion -- prune --criterion rising

#include "coppice/app.h"

using namespace coppice;

// Keeps the weights that training is pushing away from zero, and prunes those that it pulls in.
class Rising : public nn::Criterion {
 public:
  void prepare(const nn::Scoring& scoring) override { scoring.compute_gradients(); }

  Tensor score(const nn::Parameter& weight) override {
    return (-(weight.value() * weight.grad())).value();
  }
};

int main(int argc, char** argv) {
  return run_app(argc, argv, {.criteria = {{"rising", std::make_unique<Rising>}}});
}
