#include "tests/nn/sample_models.h"

#include "nn/layers.h"

namespace coppice::test {
namespace {

using Values = std::vector<Variable>;

class RandomModel : public nn::Module {
 public:
  explicit RandomModel(uint64_t seed) : random_(RandomKey(seed)) {
    add_convolution(0, width(), 1);
    for (int step = 0; step < 9; ++step) add_step();
    add_head();
  }

  Variable forward(const Variable& images) override {
    Values values = {images};
    for (const auto& step : steps_) values.push_back(step(values));
    return values.back();
  }

 private:
  int64_t width() { return 4 * (2 + int64_t{random_.below(4)}); }
  size_t last() const { return widths_.size() - 1; }
  template <class Layer, class... Arguments>
  Layer& layer(Arguments... arguments) {
    return add<Layer>(std::to_string(layers_++), arguments...);
  }
  void push(int64_t channels, std::function<Variable(const Values&)> step) {
    widths_.push_back(channels);
    steps_.push_back(std::move(step));
  }

  void add_convolution(size_t from, int64_t out, int64_t groups) {
    const int64_t padding = random_.below(2);
    auto& conv = layer<nn::Conv2d>(
        widths_[from], out, 2 * padding + 1,
        nn::Conv2dOptions{.padding = padding, .groups = groups, .bias = random_.below(2) == 0});
    auto& norm = layer<nn::BatchNorm2d>(out);
    push(out, [&, from, kind = random_.below(3)](const Values& x) {
      const Variable y = conv(x[from]);
      return kind == 0 ? relu(norm(y)) : (kind == 1 ? gelu(y) : norm.forward(y, {.relu = true}));
    });
  }

  void add_step() {
    const size_t top = last();
    const int64_t channels = widths_[top];
    const size_t earlier = 1 + random_.below(top);
    switch (random_.below(10)) {
      case 0: return add_convolution(top, width(), 1);
      case 1: return add_convolution(top, width(), 2);
      case 2: return add_convolution(top, channels * (1 + random_.below(2)), channels);
      case 3:
        add_convolution(top, widths_[earlier], 1);
        return push(widths_[earlier], [=](const Values& x) { return x.back() + x[earlier]; });
      case 4:
        return push(channels + widths_[earlier],
                    [=](const Values& x) { return cat({x[earlier], x[top]}, 1); });
      case 5: return add_squeeze_and_excite(channels);
      case 6: return add_attention(channels);
      case 7: return add_upsampling(channels);
      case 8: return add_group_norm(channels);
      default: {
        const nn::Parameter scale = add_parameter(std::to_string(layers_++),
                                                  {{channels, 1, 1}, nn::Initializer::constant(1)});
        push(channels, [=](const Values& x) {
          return max_pool2d(x.back(), 3, {.stride = 1, .padding = 1}) * scale;
        });
      }
    }
  }

  void add_squeeze_and_excite(int64_t channels) {
    auto& squeeze = layer<nn::Linear>(channels, 6);
    auto& excite = layer<nn::Linear>(6, channels);
    push(channels, [&](const Values& x) {
      const Variable gate = sigmoid(excite(relu(squeeze(mean(x.back(), {2, 3})))));
      return x.back() * reshape(gate, {gate.size(0), -1, 1, 1});
    });
  }

  void add_upsampling(int64_t channels) {
    const int64_t out = width();
    auto& grow =
        layer<nn::ConvTranspose2d>(channels, out, 2, nn::ConvTranspose2dOptions{.stride = 2});
    auto& border = layer<nn::Pad>(Shape{1, 0, 0, 2}, PadMode::kReflect);
    auto& shrink =
        layer<nn::Upsample>(InterpolateOptions{.size = 6, .mode = InterpolateMode::kBilinear});
    push(out, [&](const Values& x) { return hardswish(shrink(border(grow(x.back())))); });
  }

  void add_group_norm(int64_t channels) {
    auto& norm = layer<nn::GroupNorm>(channels / 2, channels);
    push(channels, [&](const Values& x) {
      const Variable y = norm(x.back());
      return silu(y) + relu6(y) * hardsigmoid(cumsum(y, 2));
    });
  }

  void add_attention(int64_t channels) {
    auto& heads = layer<nn::SelfAttention>(channels, 4);
    push(channels, [&, is_causal = random_.below(2) == 0](const Values& x) {
      const Variable tokens = transpose(flatten(x.back(), 2), 1, 2);
      return x.back() + reshape(transpose(heads.forward(tokens, {.is_causal = is_causal}), 1, 2),
                                x.back().shape());
    });
  }

  void add_head() {
    const bool flattens = random_.below(2) == 0;
    auto& hidden = layer<nn::Linear>(widths_.back() * (flattens ? 9 : 1), 12);
    auto& out = layer<nn::Linear>(12, 5);
    push(5, [&, flattens](const Values& x) {
      return out(tanh(
          hidden(flattens ? flatten(avg_pool2d(x.back(), 2), 1) : global_avg_pool2d(x.back()))));
    });
  }

  Random random_;
  int layers_ = 0;
  std::vector<int64_t> widths_ = {3};
  std::vector<std::function<Variable(const Values&)>> steps_;
};

}  // namespace

std::unique_ptr<nn::Module> random_model(uint64_t seed) {
  return std::make_unique<RandomModel>(seed);
}

void initialize_unevenly(nn::Module& model, Runtime& runtime, DType dtype) {
  model.initialize(runtime, 1, dtype);
  for (const auto& [name, tensor] : model.state_dict()) {
    if (!is_floating(tensor.dtype())) continue;
    const bool is_scale =
        name.ends_with("running_var") || (tensor.rank() == 1 && name.ends_with("weight"));
    if (tensor.rank() > 1 && !name.starts_with("heads.") && name != "class_token") continue;
    const Variable noise = Tensor::from(
        runtime, tensor.shape(),
        nn::Initializer::uniform(0.3).draw(RandomKey(1).with(name), 0, tensor.count()));
    tensor.copy_from((is_scale ? noise + 0.8 : noise).value());
  }
}

}  // namespace coppice::test
