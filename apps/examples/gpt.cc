// Language modelling on Coppice's trainer: it prunes a small GPT that predicts the next byte. The
// embedding and the output layer share one table, which is pruned too.
//
//   ./bazelw run //apps/examples:gpt -- prune [--data FILE]
//
// The last tenth of the file is the test set. With no file, the text is a list of sums.

#include <algorithm>
#include <fstream>
#include <sstream>

#include "coppice/app.h"

using namespace coppice;

namespace {

constexpr int64_t kVocabulary = 256;
constexpr int64_t kContext = 64;
constexpr int64_t kWidth = 128;
constexpr int64_t kHeads = 4;
constexpr int kBlocks = 2;

std::string sums() {
  std::ostringstream text;
  Random random{RandomKey(0)};
  for (int line = 0; line < 8000; ++line) {
    const int64_t a = random.below(100);
    const int64_t b = random.below(100);
    text << a << '+' << b << '=' << a + b << '\n';
  }
  return text.str();
}

std::string read_text(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  if (std::ssize(text.view()) > 11 * kContext) return text.str();
  refuse_input(path, ": it must be a readable file of over ", 11 * kContext, " bytes.");
}

// Each sample is a stretch of the text, and the same stretch one byte later.
class Stretches : public data::Dataset {
 public:
  explicit Stretches(std::string text) : text_(std::move(text)) {}

  int64_t size() const override { return (std::ssize(text_) - 1) / kContext; }
  std::vector<data::Field> fields() const override {
    return {{"tokens", DType::kUInt8, {kContext}}, {"next", DType::kUInt8, {kContext}}};
  }
  void get(int64_t index, Random&, data::Sample& sample) const override {
    std::copy_n(&text_[index * kContext], kContext, sample.values<uint8_t>("tokens").begin());
    std::copy_n(&text_[index * kContext + 1], kContext, sample.values<uint8_t>("next").begin());
  }

 private:
  std::string text_;
};

struct Block : nn::Module {
  Variable forward(const Variable& input) override {
    const Variable x = input + attention.forward(norm1(input), {.is_causal = true});
    return x + down(gelu(up(norm2(x))));
  }
  bool is_block() const override { return true; }

  Module& norm1 = add<nn::LayerNorm>("norm1", kWidth);
  nn::SelfAttention& attention = add<nn::SelfAttention>("attention", kWidth, kHeads);
  Module& norm2 = add<nn::LayerNorm>("norm2", kWidth);
  Module& up = add<nn::Linear>("up", kWidth, 4 * kWidth);
  Module& down = add<nn::Linear>("down", 4 * kWidth, kWidth);
};

struct Gpt : nn::Module {
  Gpt() {
    for (int i = 0; i < kBlocks; ++i) blocks.append<Block>();
  }

  // Turns [N, tokens] into logits [N, tokens, vocabulary].
  Variable forward(const Variable& tokens) override {
    return linear(norm(blocks(embedding(tokens, table) + positions)), table);
  }

  nn::Parameter table = add_parameter(
      "table", {{kVocabulary, kWidth}, nn::Initializer::normal(0.05), nn::Prunable::kYes});
  nn::Parameter positions =
      add_parameter("positions", {{kContext, kWidth}, nn::Initializer::normal(0.05)});
  nn::Sequential& blocks = add<nn::Sequential>("blocks");
  Module& norm = add<nn::LayerNorm>("norm", kWidth);
};

StepOutput step(nn::Module& model, const NamedTensors& batch) {
  const Variable logits = transpose(model(batch.at("tokens")), 1, 2);
  return {.loss = cross_entropy(logits, batch.at("next")), .logits = logits};
}

Task language_model(const std::string& path) {
  const std::string text = path.empty() ? sums() : read_text(path);
  const size_t cut = text.size() - text.size() / 10;
  return {.name = "gpt",
          .train = std::make_shared<Stretches>(text.substr(0, cut)),
          .test = std::make_shared<Stretches>(text.substr(cut)),
          .model = [] { return std::make_unique<Gpt>(); },
          .step = step};
}

}  // namespace

int main(int argc, char** argv) {
  return run_app(argc, argv,
                 {.defaults = {"--optimizer=adamw", "--lr=0.003", "--batch-size=16", "--epochs=5",
                               "--rate=0.4"},
                  .task = language_model});
}
