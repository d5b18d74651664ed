#include "nn/io/torch_file.h"

#include "base/file.h"
#include "nn/io/zip_file.h"
#include "tensor/reference/reference.h"
#include "tensor/safetensors.h"
#include "tests/support/support.h"

namespace coppice::nn {
namespace {

using namespace test;
using namespace std::string_literals;

std::string fixture(const std::string& name) { return "tests/fixtures/checkpoints/" + name; }

class TorchFile : public ::testing::Test {
 protected:
  std::string refusal_of(const std::string& bytes) {
    replace_file(file_, bytes);
    return input_error_of([&] {
      for (const auto& [place, dict] : open_torch_file(runtime_, file_)) {
        for (const auto& [name, tensor] : dict.tensors) tensor.get();
      }
    });
  }
  // One storage of four floats lies beside it.
  std::string refusal_of_pickle(const std::string& pickle) {
    return refusal_of(
        zip_of({{"a/data.pkl", "\x80\x02" + pickle + '.'}, {"a/data/0", std::string(16, '\0')}}));
  }
  void expect_elements(const std::string& file) {
    const LazyTensors read = open_torch_file(runtime_, file).at("").tensors;
    const NamedTensors expected = load_safetensors(runtime_, fixture("elements.safetensors"));
    EXPECT_EQ(read.size(), expected.size());
    for (const auto& [name, tensor] : expected) {
      EXPECT_TRUE(is_close(read.at(name).get(), tensor, 0)) << name;
    }
  }

  Runtime runtime_{reference_device()};
  std::string file_ = fresh_folder() + "/f.pth";
};

TEST_F(TorchFile, ReadsEveryDtypeAndView) { expect_elements(fixture("elements.pth")); }

TEST_F(TorchFile, ReadsWhatItWrites) {
  const LazyTensors tensors = open_torch_file(runtime_, fixture("elements.pth")).at("").tensors;
  replace_file(file_, encode_torch_file(tensors, "{}"));
  expect_elements(file_);
  EXPECT_EQ(card_in_torch_file(file_), "{}");
  EXPECT_EQ(card_in_torch_file(fixture("elements.pth")), "");
}

TEST_F(TorchFile, FindsTheDictsOfACheckpointAndRunsNoneOfItsCode) {
  using ::testing::Key;
  EXPECT_THAT(open_torch_file(runtime_, fixture("torchvision.pth")),
              ElementsAre(Key(""), Key("model"), Key("model_ema")));
  EXPECT_FALSE(is_there("ran"));
  EXPECT_THAT(open_torch_file(runtime_, fixture("legacy.pth")), ElementsAre(Key("state_dict")));
}

TEST_F(TorchFile, IsToldFromSafetensorsWhoseLengthLooksLikeAPickle) {
  replace_file(file_, "\x80\x02\0\0\0\0\0\0{}"s + std::string(638, ' '));
  EXPECT_FALSE(is_torch_file(file_));
  EXPECT_TRUE(is_torch_file(fixture("legacy.pth")));
}

TEST_F(TorchFile, NamesOtherKindsWithTheWayIn) {
  EXPECT_THAT(input_error_of([&] { open_torch_file(runtime_, fixture("script.pt")); }),
              HasSubstr("torch.jit.load(FILE).state_dict()"));
  EXPECT_THAT(open_torch_file(runtime_, fixture("sparse.pth")).at("").fault,
              HasSubstr("to_dense()"));
  EXPECT_THAT(refusal_of(zip_of({{"model.pth", "x"}})), HasSubstr("unpack it"));
  EXPECT_THAT(refusal_of("\x80\x02}."), HasSubstr("not torch.save's"));
}

TEST_F(TorchFile, RefusesDamage) {
  std::string bytes = read_file(fixture("elements.pth"), 1 << 20);
  EXPECT_THAT(refusal_of(bytes.substr(0, bytes.size() / 2)), HasSubstr("cut short"));
  bytes.at(bytes.find("\0\0\x80\x3f\0\0\x80\x3f"s)) = 1;  // The parameter's ones.
  EXPECT_THAT(refusal_of(bytes), HasSubstr("CRC"));
  bytes = read_file(fixture("legacy.pth"), 1 << 20);
  EXPECT_THAT(refusal_of(bytes.substr(0, bytes.size() - 1)), HasSubstr("truncated"));
}

TEST_F(TorchFile, RefusesWhatIsPastALimit) {
  const auto vector = [](const std::string& size, const std::string& stride) {
    return "}U\1wctorch._utils\n_rebuild_tensor_v2\n(("
           "U\7storagectorch\nFloatStorage\nU\0010U\3cpuK\4tQI0\nI" +
           size + "\n\x85I" + stride + "\n\x85tRs";
  };
  EXPECT_EQ(refusal_of_pickle(vector("4", "1")), "(no error)");
  EXPECT_THAT(refusal_of_pickle(vector("5", "1")), HasSubstr("past its storage"));
  EXPECT_THAT(refusal_of_pickle(vector("2", "-1")), HasSubstr("impossible"));
  EXPECT_THAT(refusal_of_pickle(vector("9000000000", "0")), HasSubstr("elements for each byte"));
  // Each dict holds the one before twice, so there are 2^30 ways to the first.
  std::string doubling = "}q\1";
  for (int depth = 0; depth < 30; ++depth) doubling += "}(U\1ah\1U\1bh\1uq\1";
  EXPECT_THAT(refusal_of_pickle(doubling), HasSubstr("262,144 entries"));
  EXPECT_EQ(refusal_of_pickle("}q\1U\1ah\1s"), "(no error)");  // It holds itself.
}

}  // namespace
}  // namespace coppice::nn
