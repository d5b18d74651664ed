#include "tensor/cpu/families.h"

namespace coppice::cpu {
namespace {

using kernel::ParameterUpdate;

template <class T>
T* optional_at(const View& view, int64_t offset) {
  return view ? view.as<T>() + offset : nullptr;
}

bool is_fp32(const std::vector<ParameterUpdate>& updates) {
  return std::ranges::all_of(updates, [](const ParameterUpdate& update) {
    return update.weight.dtype == DType::kFloat32;
  });
}

class Optimizer final : public Family<kernel::OptimizerKernels> {
 public:
  using Family::Family;

  void run(const kernel::SgdStep& call) override {
    if (!is_fp32(call.updates)) return context_.reference.run(call);
    for_each_piece(call.updates, [&](const ParameterUpdate& update, int64_t at, int64_t n) {
      const scalar::SgdRule<float> rule{static_cast<float>(*call.learning_rate.as<double>()),
                                        static_cast<float>(update.weight_decay),
                                        static_cast<float>(call.momentum), call.nesterov};
      loops_.sgd(rule, update.grad.as<float>() + at, optional_at<bool>(update.mask, at),
                 update.weight.as<float>() + at, optional_at<float>(update.first_moment, at), n);
    });
  }

  void run(const kernel::AdamStep& call) override {
    if (!is_fp32(call.updates)) return context_.reference.run(call);
    for_each_piece(call.updates, [&](const ParameterUpdate& update, int64_t at, int64_t n) {
      const scalar::AdamRule<float> rule(*call.learning_rate.as<double>(), update.weight_decay,
                                         call.beta1, call.beta2, call.epsilon,
                                         *update.steps.as<int64_t>());
      loops_.adam(rule, update.grad.as<float>() + at, optional_at<bool>(update.mask, at),
                  update.weight.as<float>() + at, update.first_moment.as<float>() + at,
                  update.second_moment.as<float>() + at, n);
    });
  }

 private:
  struct Piece {
    const ParameterUpdate* update;
    int64_t offset;
    int64_t n;
  };

  template <class Body>
  void for_each_piece(const std::vector<ParameterUpdate>& updates, const Body& body) {
    pieces_.clear();
    for (const ParameterUpdate& update : updates) {
      const int64_t count = update.weight.count();
      for (int64_t offset = 0; offset < count; offset += kTileElements) {
        pieces_.push_back({&update, offset, std::min(kTileElements, count - offset)});
      }
    }
    context_.pool.for_each(std::ssize(pieces_), [&](int64_t index, int) {
      body(*pieces_[index].update, pieces_[index].offset, pieces_[index].n);
    });
  }

  std::vector<Piece> pieces_;
};

}  // namespace

std::unique_ptr<kernel::OptimizerKernels> make_optimizer(const SharedContext& context) {
  return std::make_unique<Optimizer>(context);
}

}  // namespace coppice::cpu
