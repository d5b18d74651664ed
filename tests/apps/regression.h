#pragma once

#include <filesystem>

#include "base/text.h"
#include "tensor/reference/reference.h"
#include "tensor/safetensors.h"
#include "tests/fixtures/fixtures.h"
#include "tests/support/program.h"

namespace coppice::test {

inline double number_after(const std::string& output, const std::string& words) {
  const size_t at = output.find(words);
  if (at == std::string::npos) fail_fmt("no '{}' in:\n{}", words, output);
  return std::stod(output.substr(at + words.size()));
}

class Regression : public ProgramTest {
 protected:
  explicit Regression(const std::string& binary = "apps/examples/own_loop") : ProgramTest(binary) {}

  void expect_pytorchs_result(const std::string& flags) {
    SCOPED_TRACE(flags);
    const std::string start =
        std::filesystem::absolute("tests/fixtures/regression_start.safetensors");
    const std::string output = succeed(fmt::format("{} --from '{}' --save end", flags, start));
    Runtime runtime(reference_device());
    const NamedTensors expected = load_fixture(runtime, "regression_end");
    int epoch = 0;
    for (const double loss : expected.at("losses").to_vector<double>()) {
      EXPECT_NEAR(number_after(output, fmt::format("epoch {} loss ", ++epoch)), loss, 1e-5);
    }
    // The norm cancels the linear layer's bias, whose gradient is then rounding error alone, and
    // Adam scales that up. So that bias, and the running mean that follows it, match nothing.
    const NamedTensors actual = load_safetensors(runtime, path("end"));
    for (const char* name :
         {"0.weight", "1.weight", "1.bias", "1.running_var", "1.num_batches_tracked"}) {
      EXPECT_TRUE(is_close(actual.at(name), expected.at(name), 1e-5)) << name;
    }
  }
};

}  // namespace coppice::test
