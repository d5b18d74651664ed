#pragma once

#include "tests/apps/regression.h"

#include "base/text.h"

namespace coppice::test {

class TreeExample : public ProgramTest {
 protected:
  explicit TreeExample(const std::string& binary = "apps/examples/tree") : ProgramTest(binary) {}

  // The fixtures come from `benchmarks/pytorch_tree.py --fixtures tests/fixtures`.
  void expect_pytorchs_result(const std::string& flags) {
    SCOPED_TRACE(flags);
    const std::string start = std::filesystem::absolute("tests/fixtures/tree_start.safetensors");
    succeed(fmt::format("{} --trees 40 --depth 30 --from '{}' --save end", flags, start));
    Runtime runtime(reference_device());
    const NamedTensors actual = load_safetensors(runtime, path("end"));
    for (const auto& [name, expected] : load_fixture(runtime, "tree_end")) {
      EXPECT_TRUE(is_close(actual.at(name), expected, 1e-5)) << name;
    }
  }
};

}  // namespace coppice::test
