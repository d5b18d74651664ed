#pragma once

#include "base/text.h"
#include "tensor/reference/reference.h"
#include "tensor/safetensors.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/program.h"

namespace coppice::test {

// Runs apps/examples/vit_fsdp from the weights that make_vit_fixtures.py started from.
class VitFsdp : public ProgramTest {
 protected:
  explicit VitFsdp(const std::string& binary = "apps/examples/vit_fsdp") : ProgramTest(binary) {
    NamedTensors start;
    for (const auto& [name, tensor] : expected_) {
      start[name] = hashed_parameter(runtime_, name, tensor.shape());
    }
    save_safetensors(path("start"), start);
  }

  // The weights move by up to 0.03.
  void expect_pytorchs_result(const std::string& flags, double of_losses, double of_weights) {
    SCOPED_TRACE(flags);
    const std::string output = succeed(flags + " --from start --save end");
    int epoch = 0;
    for (const double loss : losses_.to_vector<double>()) {
      const std::string words = fmt::format("epoch {} loss ", ++epoch);
      ASSERT_THAT(output, HasSubstr(words));
      EXPECT_NEAR(std::stod(output.substr(output.find(words) + words.size())), loss, of_losses);
    }
    const NamedTensors actual = load_safetensors(runtime_, path("end"));
    ASSERT_EQ(actual.size(), expected_.size());
    for (const auto& [name, tensor] : expected_) {
      EXPECT_TRUE(is_close(actual.at(name), tensor, of_weights)) << name;
    }
  }

  Runtime runtime_{reference_device()};
  NamedTensors expected_ = load_fixture(runtime_, "vit_fsdp");
  Tensor losses_ = expected_.extract("losses").mapped();
};

}  // namespace coppice::test
