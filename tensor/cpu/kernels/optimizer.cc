#include <numeric>

#include "tensor/cpu/kernels/families.h"

namespace coppice::cpu {
namespace {

using kernel::ParameterUpdate;

template <class T>
T* optional_at(const View& view, int64_t offset) {
  return view ? view.as<T>() + offset : nullptr;
}

// The view that gives an entry of a launch its dtype and length.
const View& values_of(const ParameterUpdate& update) { return update.weight; }
const View& values_of(const kernel::MaskedGradient& gradient) { return gradient.grad; }

template <class Entry>
bool is_fp32(const std::vector<Entry>& entries) {
  return std::ranges::all_of(
      entries, [](const Entry& entry) { return values_of(entry).dtype == DType::kFloat32; });
}

class Optimizer final : public Family<kernel::OptimizerKernels> {
 public:
  using Family::Family;

  void run(const kernel::SgdStep& call) override {
    step(call, [&](const ParameterUpdate& update, UpdateRun run) {
      loops_.sgd({static_cast<float>(*call.learning_rate.as<double>()),
                  static_cast<float>(update.weight_decay), static_cast<float>(call.momentum),
                  call.nesterov},
                 run);
    });
  }

  void run(const kernel::AdamStep& call) override {
    step(call, [&](const ParameterUpdate& update, UpdateRun run) {
      loops_.adam({*call.learning_rate.as<double>(), update.weight_decay, call.decoupled_decay,
                   call.beta1, call.beta2, call.epsilon, *update.steps.as<int64_t>()},
                  run);
    });
  }

  void run(const kernel::AdadeltaStep& call) override {
    step(call, [&](const ParameterUpdate& update, UpdateRun run) {
      loops_.adadelta(
          {*call.learning_rate.as<double>(), update.weight_decay, call.rho, call.epsilon}, run);
    });
  }

  void run(const kernel::RmspropStep& call) override {
    step(call, [&](const ParameterUpdate& update, UpdateRun run) {
      loops_.rmsprop({*call.learning_rate.as<double>(), update.weight_decay, call.alpha,
                      call.epsilon, call.momentum},
                     run);
    });
  }

  void run(const kernel::BlendStep& call) override {
    step(call, [&](const ParameterUpdate&, UpdateRun run) {
      loops_.blend(scalar::BlendRule<float>(*call.keep.as<double>()), run);
    });
  }

  void run(const kernel::GradientSquares& call) override {
    if (!is_fp32(call.gradients)) return context_.reference.run(call);
    cut_into_pieces(call.gradients);
    sums_.resize(pieces_.size());
    context_.pool.for_each(std::ssize(pieces_), [&](int64_t index, int) {
      const auto [entry, at, n] = pieces_[index];
      const kernel::MaskedGradient& gradient = call.gradients[entry];
      sums_[index] = loops_.sum_squares(gradient.grad.as<float>() + at,
                                        optional_at<bool>(gradient.mask, at), n);
    });
    *call.sum.as<double>() = std::accumulate(sums_.begin(), sums_.end(), 0.0);
  }

 private:
  struct Piece {
    size_t entry;
    int64_t offset;
    int64_t n;
  };

  template <class Entry>
  void cut_into_pieces(const std::vector<Entry>& entries) {
    pieces_.clear();
    for (size_t entry = 0; entry < entries.size(); ++entry) {
      const int64_t count = values_of(entries[entry]).count();
      for (int64_t offset = 0; offset < count; offset += kTileElements) {
        pieces_.push_back({entry, offset, std::min(kTileElements, count - offset)});
      }
    }
  }

  template <class Call, class Body>
  void step(const Call& call, const Body& body) {
    if (!is_fp32(call.updates)) return context_.reference.run(call);
    cut_into_pieces(call.updates);
    context_.pool.for_each(std::ssize(pieces_), [&](int64_t index, int) {
      const auto [entry, at, n] = pieces_[index];
      const ParameterUpdate& update = call.updates[entry];
      body(update, UpdateRun{update.weight.as<float>() + at, optional_at<float>(update.grad, at),
                             optional_at<float>(update.first_moment, at),
                             optional_at<float>(update.second_moment, at),
                             optional_at<bool>(update.mask, at), n});
    });
  }

  std::vector<Piece> pieces_;
  std::vector<double> sums_;  // One for each piece.
};

}  // namespace

std::unique_ptr<kernel::OptimizerKernels> make_optimizer(const SharedContext& context) {
  return std::make_unique<Optimizer>(context);
}

}  // namespace coppice::cpu
