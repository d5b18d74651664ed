#pragma once

#include <algorithm>

#include "base/text.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"
#include "tests/data/formats/samples.h"
#include "tests/support/program.h"

namespace coppice::test {

using ::testing::Not;

// On the built-in sample.
inline constexpr const char* kSmall =
    " --model lenet300 --epochs 2 --lr 0.02 --train-limit 48 --batch-size 8 --eval-limit 16 "
    "--ranks 1";

// Runs of a moment, on the built-in sample or on class folders of their own.
class SmallJobs : public ProgramTest {
 protected:
  using ProgramTest::ProgramTest;

  std::string prune(const std::string& out, const std::string& flags) const {
    return succeed(fmt::format("prune{} --out {} {}", kSmall, out, flags));
  }
  std::string refusal(const std::string& arguments) const {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments << '\n' << outcome.output;
    return outcome.output;
  }

  // Three images a class, each unlike all others from `shade` on.
  void add_images(const std::string& folder, const std::vector<std::string>& classes, int shade = 0,
                  data::ImageSize size = {12, 12}) const {
    for (const std::string& name : classes) {
      for (const char* file : {"/0.jpg", "/1.jpg", "/2.jpg"}) {
        write_files(path(folder), {{name + file, photo(size, ++shade)}});
      }
    }
  }
  void add_data_set(const std::string& folder, const std::vector<std::string>& classes) const {
    add_images(folder + "/train", classes);
    add_images(folder + "/val", classes, 100);
  }
  // "loss 1.0986  top-1 ..."
  std::string score(const std::string& flags) const {
    const std::string output = succeed("eval " + flags);
    return output.substr(std::min(output.rfind("\nloss "), output.size() - 1));
  }

  NamedTensors load(const std::string& file) { return load_safetensors(runtime_, path(file)); }
  // As PyTorch would save it: the tensors alone.
  void save_without_card(const std::string& from, const std::string& to) {
    save_safetensors(path(to), load(from));
  }
  int64_t zeros(const std::string& file, const std::string& name) {
    return std::ranges::count(load(file).at(name).to_vector<float>(), 0.0F);
  }
  std::string remaining(const std::string& run, size_t level) const {
    return levels(run).at(level).at("remaining_weights");
  }

  Runtime runtime_{cpu_device()};
};

}  // namespace coppice::test
