// The values' layout is what PyTorch 2.13 prints for the same tensors. The spelling of bools and
// what follows the values are ours.

#include <cmath>
#include <numeric>
#include <sstream>

#include "base/text.h"
#include "tensor/reference/reference.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

class Printing : public ::testing::Test {
 protected:
  Tensor floats(const std::vector<float>& values) {
    return Tensor::from(runtime_, {std::ssize(values)}, values);
  }

  Tensor counting(const Shape& shape) {
    std::vector<int64_t> values(shape.count());
    std::iota(values.begin(), values.end(), 0);
    return Tensor::from(runtime_, shape, values);
  }

  Runtime runtime_{reference_device()};
};

TEST_F(Printing, ChoosesOneNotationForAllValues) {
  EXPECT_EQ(to_string(Tensor::full(runtime_, {}, 2.5)), "tensor(2.5000)");
  EXPECT_EQ(to_string(floats({1, -20, 300})), "tensor([  1., -20., 300.])");
  EXPECT_EQ(to_string(floats({1e-5, 1})), "tensor([1.0000e-05, 1.0000e+00])");
  EXPECT_EQ(to_string(floats({1, 2000})), "tensor([1.0000e+00, 2.0000e+03])");
  EXPECT_EQ(to_string(floats({0, 0})), "tensor([0., 0.])");
  EXPECT_EQ(to_string(floats({0, -NAN, INFINITY, -INFINITY, 1.5})),
            "tensor([0.0000,    nan,    inf,   -inf, 1.5000])");
}

TEST_F(Printing, NamesADtypeThatTheValuesDoNotTell) {
  EXPECT_EQ(to_string(floats({1, 0}).to(DType::kBool)), "tensor([ true, false])");
  EXPECT_EQ(to_string(floats({7, 255}).to(DType::kUInt8)), "tensor([  7, 255], dtype=uint8)");
  EXPECT_EQ(to_string(Tensor::from<int64_t>(runtime_, {2}, {(int64_t{1} << 62) + 1, -1})),
            "tensor([4611686018427387905,                  -1])");
  EXPECT_EQ(to_string(floats({1.5, 2}).to(DType::kBFloat16)),
            "tensor([1.5000, 2.0000], dtype=bf16)");
  EXPECT_EQ(to_string(floats({1.5, 2}).to(DType::kFloat64)),
            "tensor([1.5000, 2.0000], dtype=fp64)");
}

TEST_F(Printing, AlignsAxesAndWrapsLongRows) {
  EXPECT_EQ(to_string(floats({0.5, -1, 2, 3.25}).reshape({2, 2})),
            "tensor([[ 0.5000, -1.0000],\n"
            "        [ 2.0000,  3.2500]])");
  EXPECT_EQ(to_string(counting({25})),
            "tensor([ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16, 17,\n"
            "        18, 19, 20, 21, 22, 23, 24])");
}

TEST_F(Printing, FollowsTheShapeAndNotTheMemory) {
  EXPECT_EQ(to_string(counting({2, 3}).transpose(0, 1)),
            "tensor([[0, 3],\n"
            "        [1, 4],\n"
            "        [2, 5]])");
  EXPECT_EQ(to_string(counting({1, 2, 2, 2}).to(DType::kFloat32).contiguous(Layout::kChannelsLast)),
            "tensor([[[[0., 1.],\n"
            "          [2., 3.]],\n"
            "\n"
            "         [[4., 5.],\n"
            "          [6., 7.]]]])");
}

TEST_F(Printing, SummarisesALargeTensorWithoutReadingAllOfIt) {
  EXPECT_THAT(to_string(counting({1000})), HasSubstr(" 500,"));
  EXPECT_EQ(to_string(counting({1001})),
            "tensor([   0,    1,    2,  ...,  998,  999, 1000], shape=[1001])");
  EXPECT_EQ(to_string(counting({2, 600})),
            "tensor([[   0,    1,    2,  ...,  597,  598,  599],\n"
            "        [ 600,  601,  602,  ..., 1197, 1198, 1199]], shape=[2, 600])");
  EXPECT_EQ(to_string(floats({1}).expand({1'000'000, 1'000'000})),
            "tensor([[1., 1., 1.,  ..., 1., 1., 1.],\n"
            "        [1., 1., 1.,  ..., 1., 1., 1.],\n"
            "        [1., 1., 1.,  ..., 1., 1., 1.],\n"
            "        ...,\n"
            "        [1., 1., 1.,  ..., 1., 1., 1.],\n"
            "        [1., 1., 1.,  ..., 1., 1., 1.],\n"
            "        [1., 1., 1.,  ..., 1., 1., 1.]], shape=[1000000, 1000000])");
}

TEST_F(Printing, TakesUndefinedAndEmptyTensors) {
  EXPECT_EQ(to_string(Tensor()), "tensor(undefined)");
  EXPECT_EQ(to_string(floats({})), "tensor([])");
  EXPECT_EQ(to_string(counting({2, 0})), "tensor([], shape=[2, 0], dtype=int64)");
}

TEST_F(Printing, WorksInStreamsFormatsAndErrors) {
  const Tensor tensor = counting({2});
  std::ostringstream stream;
  stream << tensor << ' ' << tensor.shape() << ' ' << tensor.dtype();
  EXPECT_EQ(stream.str(), "tensor([0, 1]) [2] int64");
  EXPECT_EQ(fmt::format("{}", tensor), "tensor([0, 1])");
  EXPECT_EQ(error_of([&] { fail("got ", tensor); }), "got tensor([0, 1])");
}

}  // namespace
}  // namespace coppice::test
