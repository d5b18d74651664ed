#include "tensor/conformance/conformance.h"

#include <algorithm>
#include <any>
#include <set>

#include "tensor/backend/backend.h"
#include "tensor/backend/host_device.h"
#include "tests/support/support.h"
#include "tests/tensor/odd_device.h"

namespace coppice::test {
namespace {

using namespace kernel;
using ::testing::IsEmpty;

// Does the kernel call in its own way and returns true, or leaves it to the reference.
using Fault = std::function<bool(const std::any& call, Backend& reference)>;

template <class Family, class... Calls>
struct Faulty : Family {
  Fault fault;
  Backend reference = reference_backend();
};

template <class Family, class Call, class... Rest>
struct Faulty<Family, Call, Rest...> : Faulty<Family, Rest...> {
  using Faulty<Family, Rest...>::run;
  void run(const Call& call) override {
    if (!this->fault(call, this->reference)) this->reference.run(call);
  }
};

template <class First, class... Rest>
std::unique_ptr<typename First::Family> faulty(const Fault& fault) {
  auto family = std::make_unique<Faulty<typename First::Family, First, Rest...>>();
  family->fault = fault;
  return family;
}

DeviceFactory faulty_device(const Fault& fault) {
  const auto make_backend = [fault](StreamRole) {
    return Backend(
        {faulty<Copy, Fill, Unary, UnaryBackward, Binary, Compare, Select, Dropout, RandomNormal,
                ColumnAffine, StandardizePixels>(fault),
         faulty<Sum, CenteredSums, CumulativeSum, Sort, FindExtreme, Softmax, SoftmaxBackward,
                LabelRank>(fault),
         faulty<Gather, ScatterAdd, Scatter, Resample>(fault), faulty<Matmul>(fault),
         faulty<ConvForward, ConvBackwardInput, ConvBackwardWeight>(fault),
         faulty<ChannelMoments, Normalize, NormalizeBackwardSums, NormalizeBackwardInput>(fault),
         faulty<LayerNorm, LayerNormBackward>(fault),
         faulty<MaxPool, MaxPoolBackward, AveragePool, AveragePoolBackward>(fault),
         faulty<SgdStep, AdamStep, AdadeltaStep, RmspropStep, BlendStep, GradientSquares>(fault)});
  };
  return [=](const Ledger& ledger) { return make_host_device(ledger, "faulty", make_backend); };
}

// A line for each trial that failed.
std::string failures_in(const std::vector<ConformanceResult>& results) {
  std::string lines;
  for (const ConformanceResult& result : results) {
    if (!result.passed) lines += to_string(result) + '\n';
  }
  return lines;
}

ConformanceOptions only(const std::string& kernel, DType dtype = DType::kFloat32) {
  return {.include_large = false, .dtypes = {dtype}, .filter = kernel};
}

template <class Call>
std::string failures_with(const ConformanceOptions& options,
                          const std::function<void(Call, Backend&)>& wrong) {
  Runtime runtime(faulty_device([&](const std::any& any, Backend& reference) {
    const Call* call = std::any_cast<Call>(&any);
    if (call != nullptr) wrong(*call, reference);
    return call != nullptr;
  }));
  return failures_in(run_conformance(runtime, options));
}

std::vector<uint64_t> hashes_of(const DeviceFactory& device, const ConformanceOptions& options) {
  Runtime runtime(device);
  std::vector<uint64_t> hashes;
  for (const auto& result : run_conformance(runtime, options)) hashes.push_back(result.output_hash);
  return hashes;
}

TEST(Conformance, TheReferencePassesOnEveryKernelAndLeavesNothingBehind) {
  Runtime runtime(reference_device());
  const std::vector<ConformanceResult> results = run_conformance(runtime, {.include_large = false});
  EXPECT_THAT(failures_in(results), IsEmpty());
  std::set<std::string> kernels;
  for (const ConformanceResult& result : results) kernels.insert(result.kernel);
  EXPECT_EQ(kernels.size(), 49);
  EXPECT_TRUE(runtime.ledger().balance().without_caches().is_zero());
}

TEST(Conformance, WorksOnADeviceThatRunsAndFailsLater) {
  Runtime runtime(odd_device({.asynchronous = true}));
  const ConformanceOptions options{
      .rounds = 1, .include_large = false, .dtypes = {DType::kFloat32}};
  EXPECT_THAT(failures_in(run_conformance(runtime, options)), IsEmpty());
}

TEST(Conformance, HashesFollowTheSeedAndTheLastBit) {
  ConformanceOptions options = only("Matmul");
  const std::vector<uint64_t> hashes = hashes_of(reference_device(), options);
  EXPECT_EQ(hashes_of(reference_device(), options), hashes);
  const Fault flip_last_bit = [](const std::any& any, Backend& reference) {
    const auto call = std::any_cast<Matmul>(any);
    reference.run(call);
    if (call.output) *call.output.as<uint8_t>() ^= 1;
    return true;
  };
  EXPECT_NE(hashes_of(faulty_device(flip_last_bit), options), hashes);
  options.seed = 1;
  EXPECT_NE(hashes_of(reference_device(), options), hashes);
}

TEST(Conformance, CatchesAnOutputLeftUnwritten) {
  EXPECT_THAT(failures_with<Matmul>(only("Matmul"),
                                    [](const Matmul& call, Backend& reference) {
                                      if (call.a.shape[2] > 0) reference.run(call);
                                    }),
              HasSubstr("nan, not 0"));
}

TEST(Conformance, CatchesAWritePastTheEnd) {
  EXPECT_THAT(failures_with<Softmax>(only("Softmax"),
                                     [](const Softmax& call, Backend& reference) {
                                       reference.run(call);
                                       const int64_t end =
                                           call.output.count() * size_of(call.output.dtype);
                                       if (call.output) call.output.as<char>()[end] = 0;
                                     }),
              HasSubstr("around operand 1"));
}

TEST(Conformance, CatchesAChangedInput) {
  EXPECT_THAT(failures_with<Sum>(only("Sum"),
                                 [](const Sum& call, Backend& reference) {
                                   reference.run(call);
                                   if (call.input) *call.input.as<float>() = 0;
                                 }),
              HasSubstr("around operand 0"));
}

TEST(Conformance, CatchesIgnoredStrides) {
  const auto wrong = [](Binary call, Backend& reference) {
    if (std::ranges::count(call.b.strides, 0) == 0) {
      call.b.strides = strides_for(call.b.shape, Layout::kRowMajor);
    }
    reference.run(call);
  };
  EXPECT_THAT(failures_with<Binary>(only("Binary", DType::kInt64), wrong), HasSubstr("element"));
}

TEST(Conformance, CatchesAnErrorOfTenPartsInAMillion) {
  const auto wrong = [](Sum call, Backend& reference) {
    call.scale *= 1.00001;
    reference.run(call);
  };
  EXPECT_THAT(failures_with<Sum>(only("Sum"), wrong), HasSubstr("times the error allowed"));
}

TEST(Conformance, CatchesOneTermDroppedFromALongSum) {
  const auto wrong = [](Sum call, Backend& reference) {
    if (call.input.shape[1] > 10000) --call.input.shape[1];
    reference.run(call);
  };
  ConformanceOptions options = only("Sum");
  EXPECT_THAT(failures_with<Sum>(options, wrong), IsEmpty());
  options.include_large = true;
  EXPECT_THAT(failures_with<Sum>(options, wrong), HasSubstr("times the error allowed"));
}

TEST(Conformance, CatchesBf16ThatIsTruncatedRatherThanRounded) {
  const auto wrong = [](Matmul call, Backend& reference) {
    if (call.output.dtype != DType::kBFloat16) return reference.run(call);
    auto* output = call.output.as<BFloat16>();
    std::vector<uint32_t> wide(call.output.count());
    call.output.data = wide.data();
    call.output.dtype = DType::kFloat32;
    reference.run(call);
    for (size_t i = 0; i < wide.size(); ++i) output[i].bits = wide[i] >> 16;
  };
  EXPECT_THAT(failures_with<Matmul>(only("Matmul", DType::kBFloat16), wrong), HasSubstr("element"));
}

TEST(Conformance, CatchesIgnoredDilation) {
  const auto wrong = [](ConvBackwardInput call, Backend& reference) {
    call.geometry.dilation[1] = 1;
    reference.run(call);
  };
  EXPECT_THAT(failures_with<ConvBackwardInput>(only("ConvBackwardInput"), wrong),
              HasSubstr("x2 groups"));
}

TEST(Conformance, AllowsBf16WeightGradientsOnlyWhenAsked) {
  const auto rounding = [](const ConvBackwardWeight& call, Backend& reference) {
    reference.run(call);
    if (call.grad_weight.dtype == DType::kBFloat16) return;
    float* values = call.grad_weight.as<float>();
    for (int64_t i = call.grad_weight.count(); i-- > 0;) values[i] = BFloat16(values[i]);
  };
  ConformanceOptions options = only("ConvBackwardWeight", DType::kBFloat16);
  options.rounds = 4;
  EXPECT_THAT(failures_with<ConvBackwardWeight>(options, rounding), HasSubstr("element"));
  options.bf16_weight_gradients = true;
  EXPECT_THAT(failures_with<ConvBackwardWeight>(options, rounding), IsEmpty());
}

TEST(Conformance, CatchesAVarianceTakenFromTheMeanOfSquares) {
  const auto wrong = [](const ChannelMoments& call, Backend& reference) {
    reference.run(call);
    for (int64_t channel = 0; channel < call.mean.count(); ++channel) {
      const float mean = call.mean.as<float>()[channel];
      float& variance = call.variance.as<float>()[channel];
      const float mean_of_squares = variance + mean * mean;
      variance = mean_of_squares - mean * mean;
    }
  };
  EXPECT_THAT(failures_with<ChannelMoments>(only("ChannelMoments"), wrong),
              HasSubstr("far from 0"));
}

TEST(Conformance, CatchesAMissingIndexError) {
  const auto wrong = [](const Gather& call, Backend& reference) {
    error_of([&] { reference.run(call); });
  };
  EXPECT_THAT(failures_with<Gather>(only("Gather"), wrong), HasSubstr("should have thrown"));
}

TEST(Conformance, ReportsAnUnexpectedErrorAndGoesOn) {
  const auto wrong = [](const MaxPool&, Backend&) { fail("no such plan"); };
  const std::string failures = failures_with<MaxPool>(only("MaxPool"), wrong);
  EXPECT_THAT(failures, HasSubstr("threw \"no such plan\""));
  EXPECT_GT(std::ranges::count(failures, '\n'), 1);
}

TEST(Conformance, CatchesAPrunedWeightThatIsMinusZero) {
  const auto wrong = [](const SgdStep& call, Backend& reference) {
    reference.run(call);
    for (const ParameterUpdate& update : call.updates) {
      for (int64_t i = 0; update.mask && i < update.mask.count(); ++i) {
        if (!update.mask.as<bool>()[i]) update.weight.as<float>()[i] = -0.0F;
      }
    }
  };
  EXPECT_THAT(failures_with<SgdStep>(only("SgdStep"), wrong), HasSubstr("is -0, not 0"));
}

}  // namespace
}  // namespace coppice::test
