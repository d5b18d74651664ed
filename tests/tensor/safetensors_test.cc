#include "tensor/safetensors.h"

#include <cmath>
#include <cstdio>
#include <fstream>

#include "base/file.h"
#include "tensor/reference/reference.h"
#include "tensor/types/random.h"
#include "tests/support/support.h"

namespace coppice {
namespace {

using namespace test;

constexpr const char* kFromPython = "tests/tensor/fixtures/python.safetensors";
constexpr const char* kVersion1 = "tests/tensor/fixtures/version1.safetensors";

std::string with_header(const std::string& json, int64_t element_bytes = 0) {
  const uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + json +
         std::string(element_bytes, '\2');
}

std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

class Safetensors : public ::testing::Test {
 protected:
  // The values that fixtures/make_safetensors.py calls COMMON.
  NamedTensors common() {
    const Tensor image = Tensor::from<float>(runtime, {1, 2, 2, 2}, {0, 1, 2, 3, 4, 5, 6, 7});
    return {{"bool", Tensor::from<uint8_t>(runtime, {3}, {1, 0, 1}).to(DType::kBool)},
            {"uint8", Tensor::from<uint8_t>(runtime, {2}, {0, 255})},
            {"int64", Tensor::from<int64_t>(runtime, {}, {-(int64_t{1} << 40)})},
            {"bf16", Tensor::from<float>(runtime, {2}, {1.5, -256}).to(DType::kBFloat16)},
            {"fp32", image.contiguous(Layout::kChannelsLast)},
            {"fp64", Tensor::from<double>(runtime, {1}, {0.1})},
            {"empty", Tensor::zeros(runtime, {0, 3})}};
  }

  void expect_common(const NamedTensors& loaded) {
    for (const auto& [name, expected] : common()) {
      EXPECT_EQ(loaded.at(name).dtype(), expected.dtype()) << name;
      EXPECT_TRUE(is_close(loaded.at(name), expected, 0)) << name;
    }
  }

  NamedTensors load(const std::string& content) {
    std::remove(path.c_str());  // Truncating a file instead makes ext4 wait for the disk.
    std::ofstream(path, std::ios::binary) << content;
    return load_safetensors(runtime, path);
  }

  std::string refusal_of(const std::string& content) {
    return input_error_of([&] { load(content); });
  }

  Runtime runtime{reference_device()};
  std::string path = fresh_folder() + "/model.safetensors";
};

TEST_F(Safetensors, ReadsThePythonLibrarysFile) {
  const NamedTensors loaded = load_safetensors(runtime, kFromPython);
  expect_common(loaded);
  EXPECT_EQ(loaded.at("fp16").dtype(), DType::kFloat32);
  EXPECT_THAT(loaded.at("fp16").to_vector<float>(),
              ElementsAre(-1.5F, 65504.0F, 0x1p-24F, 0.0F, INFINITY, ::testing::IsNan()));
  EXPECT_EQ(loaded.at("int8").item(), -128);
  EXPECT_EQ(loaded.at("int16").item(), -300);
  EXPECT_EQ(loaded.at("int32").item(), -70000);
}

TEST_F(Safetensors, StillReadsAndWritesVersion1) {
  expect_common(load_safetensors(runtime, kVersion1));
  save_safetensors(path, common());
  EXPECT_EQ(read_file(path, 4096), read_file(kVersion1, 4096));
}

TEST_F(Safetensors, WritesMetadataAndAnyName) {
  const std::string name = "a \"b\\\" [[[[[[[[[[ é";
  const std::string file = encode_safetensors({{name, Tensor::full(runtime, {}, 3)}}, {{"k", "v"}});
  EXPECT_THAT(file, HasSubstr(R"("__metadata__":{"coppice_format":"1","format":"pt","k":"v"})"));
  EXPECT_EQ(load(file).at(name).item(), 3);
  EXPECT_TRUE(load(encode_safetensors({})).empty());
  for (const char* bad_name : {"__metadata__", "\xff"}) {
    EXPECT_THAT(error_of([&] { encode_safetensors({{bad_name, Tensor::zeros(runtime, {})}}); }),
                HasSubstr("safetensors: "));
  }
}

TEST_F(Safetensors, ReadsAnyNonzeroBoolAsOne) {
  uint8_t byte = 0;
  load(with_header(R"({"a":)" + entry("BOOL", "[]", "[0,1]") + "}", 1))
      .at("a")
      .read_bytes(&byte, 1);
  EXPECT_EQ(byte, 1);
}

TEST_F(Safetensors, NamesTheFileAndTheCause) {
  const auto one = [](const std::string& tensor, int64_t bytes) {
    return with_header(R"({"a":)" + tensor + "}", bytes);
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"PK\x03\x04 and so on", "Convert it with: python"},
      {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", "pickle"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {"<!DOCTYPE html>", "not a safetensors file"},
      {with_header("[]"), "not a JSON object"},
      {with_header(std::string(100000, '[')), "nested deeper than the limit of 8"},
      {with_header(R"({"__metadata__":{"coppice_format":"2"}})"), "newer Coppice"},
      {one("7", 0), "lacks a valid"},
      {one(entry("F32", "[-1]", "[0,4]"), 4), "lacks a valid"},
      {one(entry("F32", "[1]", "[0,18446744073709551615]"), 4), "lacks a valid"},
      {one(entry("F8_E4M3", "[1]", "[0,1]"), 1), "cannot read"},
      {one(entry("U8", "[1,1,1,1,1,1,1]", "[0,1]"), 1), "7 axes"},
      {one(entry("F32", "[2]", "[0,4]"), 4), "does not fit"},
      {one(entry("U8", "[4294967296,4294967296,0]", "[0,0]"), 0), "does not fit"},
      {one(entry("U8", "[1000000000000]", "[0,1000000000000]"), 4), "is truncated"},
      {one(entry("U8", "[1]", "[1,2]"), 2), "follows a gap"},
      {one(entry("U8", "[1]", "[0,1]"), 2), "extra bytes"},
      {one(entry("U8", "[2]", "[0,2]") + R"(,"b":)" + entry("U8", "[2]", "[1,3]"), 3), "overlaps"},
  };
  for (const auto& [content, cause] : cases) {
    EXPECT_THAT(refusal_of(content), AllOf(HasSubstr(path + ": "), HasSubstr(cause)));
  }
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  const std::string file = read_file(kVersion1, 4096);
  for (size_t size = 0; size < file.size(); ++size) {
    ASSERT_THAT(refusal_of(file.substr(0, size)), HasSubstr("is truncated")) << size;
  }
}

TEST_F(Safetensors, AChangedFileLoadsOrIsAnInputError) {
  const std::string original = read_file(kFromPython, 4096);
  const std::string_view json_letters = "0123456789-.e,:[]{}\"\\";
  Random random{RandomKey(1)};
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string file = original;
    file[random.below(std::ssize(file))] =
        trial % 2 == 0 ? static_cast<char>(random.bits())
                       : json_letters[random.below(std::ssize(json_letters))];
    if (refusal_of(file) != "(no error)") ++refused;
  }
  EXPECT_GT(refused, 500);  // Most of the file is header.
}

}  // namespace
}  // namespace coppice
