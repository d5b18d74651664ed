// What the conformance suite cannot see: that the fast ways are really taken, at sizes with many
// tiles, and that they follow a mask as it changes.

#include <cmath>

#include "base/text.h"
#include "tensor/backend/backend.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/types/random.h"
#include "tests/support/support.h"

namespace coppice {
namespace {

constexpr Layout kLayout = Layout::kChannelsLast;

struct Sizes {
  int64_t batch;
  int64_t in;
  int64_t out;
  int64_t side;
  int64_t window;
  int64_t stride;
  int64_t groups = 1;
};

// Its values are small whole numbers, whose sums are exact in fp32 in any order.
struct Layer {
  Layer(Runtime& runtime, const Sizes& sizes, DType dtype = DType::kFloat32)
      : geometry{{sizes.stride, sizes.stride},
                 {sizes.window / 2, sizes.window / 2},
                 {1, 1},
                 sizes.groups} {
    const auto whole_numbers = [&](const Shape& shape, uint64_t seed) {
      return test::random_tensor(runtime, shape, seed)
          .to(DType::kInt64)
          .to(dtype)
          .contiguous(kLayout);
    };
    const int64_t side = (sizes.side - 1) / sizes.stride + 1;
    x = whole_numbers({sizes.batch, sizes.in, sizes.side, sizes.side}, 1);
    dense_weight =
        whole_numbers({sizes.out, sizes.in / sizes.groups, sizes.window, sizes.window}, 2);
    dy = whole_numbers({sizes.batch, sizes.out, side, side}, 3);
    weight = dense_weight.clone();
    mask = weight.empty_like(DType::kBool);
    mask.fill(1);
    y = dy.empty_like(dtype);
    dx = x.empty_like(dtype);
    dw = weight.empty_like(accumulator_of(dtype));
  }

  Tensor where_live(const Tensor& values, double elsewhere) const {
    Tensor result = values.empty_like(values.dtype());
    const Tensor other =
        Tensor::full(x.runtime(), {}, elsewhere, {values.dtype()}).expand(values.shape());
    x.runtime().launch(
        kernel::Select{.condition = mask, .a = values, .b = other, .output = result});
    return result;
  }

  // In place. A NaN at the pruned places shows if anything reads them.
  void prune(uint32_t keep_one_in, uint64_t seed, double pruned_value) const {
    Random random((RandomKey(seed)));
    std::vector<uint8_t> keeps(mask.count());
    for (uint8_t& keep : keeps) keep = random.below(keep_one_in) == 0;
    mask.flat().write_bytes(keeps.data(), std::ssize(keeps));
    weight.copy_from(where_live(dense_weight, pruned_value));
  }

  void run() const {
    x.runtime().launch(kernel::ConvForward{geometry, x, weight, y, mask});
    x.runtime().launch(
        kernel::ConvBackward{{geometry, dy, x, dw, mask}, {geometry, dy, weight, dx, mask}});
  }

  kernel::ConvGeometry geometry;
  Tensor x, dense_weight, weight, mask, dy, y, dx, dw;
};

// `exact` is fp64, which goes to the reference back end.
void expect_exact_results(const Layer& actual, const Layer& exact) {
  EXPECT_TRUE(test::is_close(actual.y, exact.y.to(actual.y.dtype()), 0));
  EXPECT_TRUE(test::is_close(actual.dx, exact.dx.to(actual.dx.dtype()), 0));
  EXPECT_TRUE(test::is_close(actual.dw, exact.where_live(exact.dw, 0), 0));
}

std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets;
  for (const auto set : {InstructionSet::kSse2, InstructionSet::kAvx2, InstructionSet::kAvx512}) {
    if (set <= best_instruction_set()) sets.push_back(set);
  }
  return sets;
}

TEST(SparseConvolution, ReadsNoPrunedWeightAndIsExactOnEachInstructionSet) {
  for (const InstructionSet set : instruction_sets()) {
    Runtime runtime(cpu_device({.threads = 3, .instruction_set = set}));
    for (const Sizes& sizes :
         {Sizes{9, 16, 16, 16, 3, 1}, Sizes{5, 70, 37, 7, 3, 1}, Sizes{7, 18, 32, 15, 3, 2},
          Sizes{30, 33, 40, 4, 3, 1}, Sizes{3, 200, 50, 9, 1, 1}, Sizes{4, 64, 90, 14, 1, 2},
          Sizes{2, 8, 16, 30, 7, 2}}) {
      const Layer exact(runtime, sizes, DType::kFloat64);
      exact.prune(15, 1, 0);
      exact.run();
      for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
        SCOPED_TRACE(fmt::format("{} {} {}{}", set, dtype, exact.x.shape(), exact.weight.shape()));
        const Layer sparse(runtime, sizes, dtype);
        sparse.prune(15, 1, std::nan(""));
        sparse.run();
        expect_exact_results(sparse, exact);
      }
    }
  }
}

TEST(SparseConvolution, FollowsAMaskThatChangesUnderACapturedStep) {
  Runtime runtime(cpu_device({.threads = 2}));
  const Sizes sizes{8, 32, 32, 8, 3, 1};
  const Layer sparse(runtime, sizes);
  const Layer exact(runtime, sizes, DType::kFloat64);
  sparse.run();
  CapturedStep step(runtime, [&] { sparse.run(); });
  for (const uint64_t seed : {1, 2, 3}) {
    sparse.prune(20, seed, std::nan(""));
    step.replay();
    exact.prune(20, seed, 0);
    exact.run();
    expect_exact_results(sparse, exact);
  }
}

TEST(SparseConvolution, KeepsOnlyThePlansOfThePresentMask) {
  Runtime runtime(cpu_device());
  const Layer layer(runtime, {8, 64, 64, 8, 3, 1});
  const auto reserved_after = [&](uint64_t seed) {
    layer.prune(20, seed, 0);
    layer.run();
    return runtime.ledger().balance()[Resource::kReservedBytes];
  };
  const int64_t first = reserved_after(0);
  for (uint64_t seed = 1; seed < 30; ++seed) reserved_after(seed);
  EXPECT_NEAR(reserved_after(0), first,
              32768);  // Scratch grows by pages; the plans are 30 KiB a mask.
}

TEST(FastConvolution, DepthwiseAndDirectAreExactOnEachInstructionSet) {
  // Threads' shares that end inside an image, short last bands, part of a vector, and no images.
  for (const Sizes& sizes :
       {Sizes{3, 35, 35, 31, 3, 1, 35}, Sizes{5, 48, 48, 27, 3, 2, 48},
        Sizes{3, 24, 24, 31, 5, 1, 24}, Sizes{5, 17, 17, 30, 5, 2, 17},
        Sizes{0, 16, 16, 5, 3, 1, 16}, Sizes{3, 3, 24, 23, 3, 1}, Sizes{2, 1, 11, 50, 3, 2},
        Sizes{2, 10, 21, 37, 3, 2}, Sizes{2, 24, 8, 35, 1, 2}, Sizes{0, 3, 16, 8, 3, 1}}) {
    Runtime reference(cpu_device());
    const Layer exact(reference, sizes, DType::kFloat64);
    exact.run();
    for (const InstructionSet set : instruction_sets()) {
      Runtime runtime(cpu_device({.threads = 3, .instruction_set = set}));
      for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
        SCOPED_TRACE(fmt::format("{} {} {}{}", set, dtype, exact.x.shape(), exact.weight.shape()));
        const Layer layer(runtime, sizes, dtype);
        for (const Tensor& result : {layer.y, layer.dx, layer.dw}) result.fill(std::nan(""));
        layer.run();
        expect_exact_results(layer, exact);
      }
    }
  }
}

TEST(FastConvolution, AgreesWithTheReferenceAndGivesTheSameBitsOnAnyThreads) {
  Runtime alone(cpu_device());
  Runtime shared(cpu_device({.threads = 3}));
  // By squares, by channels, and as a product with partial sums. Then with half a panel left over.
  // Then depthwise, and a stem. Then with a quad of channels left over, and rows of over 8 squares.
  for (const Sizes& sizes :
       {Sizes{21, 16, 32, 13, 3, 1}, Sizes{3, 144, 80, 7, 3, 1}, Sizes{9, 20, 64, 23, 3, 2},
        Sizes{21, 8, 24, 13, 3, 1}, Sizes{3, 136, 40, 7, 3, 1}, Sizes{7, 40, 40, 23, 3, 2, 40},
        Sizes{3, 3, 24, 45, 7, 2}, Sizes{3, 12, 20, 38, 3, 1}, Sizes{3, 68, 36, 7, 3, 1}}) {
    for (const uint32_t keep_one_in : {1, 10}) {
      const auto run = [&](Runtime& runtime, DType dtype) {
        const Layer layer(runtime, sizes, dtype);
        layer.x.copy_from(test::random_tensor(runtime, layer.x.shape(), 4));
        layer.prune(keep_one_in, 1, 0);
        layer.run();
        return std::vector{layer.y.to_vector<double>(), layer.dx.to_vector<double>(),
                           layer.where_live(layer.dw, 0).to_vector<double>()};
      };
      const auto results = run(alone, DType::kFloat32);
      EXPECT_TRUE(results == run(shared, DType::kFloat32));
      const auto exact = run(alone, DType::kFloat64);
      for (size_t pass = 0; pass < exact.size(); ++pass) {
        double errors = 0;
        double squares = 0;
        for (size_t i = 0; i < exact[pass].size(); ++i) {
          errors += std::pow(results[pass][i] - exact[pass][i], 2);
          squares += std::pow(exact[pass][i], 2);
        }
        EXPECT_LT(std::sqrt(errors / squares), 32 * 0x1p-24)
            << "pass " << pass << " of " << sizes.in << " channels";
      }
    }
  }
}

}  // namespace
}  // namespace coppice
