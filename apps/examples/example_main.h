#pragma once

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"
#include "dist/collectives/process_group.h"
#include "dist/launch/supervisor.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/cuda/cuda_device.h"

// What the examples share: flags, and the start and the end of a rank.
namespace coppice::example {

using Defaults = std::map<std::string, std::string>;

class Flags {
 public:
  Flags(const std::vector<std::string>& words, Defaults defaults) : values_(std::move(defaults)) {
    values_.insert({{"--devices", "cpu"}, {"--ranks", "2"}});
    std::vector<std::string> names;
    for (const auto& [name, value] : values_) names.push_back(name);
    for (size_t i = 1; i < words.size(); i += 2) {
      if (!values_.contains(words[i]) || i + 1 == words.size()) {
        refuse_input(words[i], ": give one of ", join(names, ", "), ", and a value.");
      }
      values_[words[i]] = words[i + 1];
    }
  }

  const std::string& text(const char* flag) const { return values_.at(flag); }
  int number(const char* flag, int least) const { return number_in(text(flag), flag, least); }
  std::string choice(const char* flag, const std::vector<std::string>& choices) const {
    if (std::ranges::count(choices, text(flag)) == 0) {
      refuse_input(flag, ": '", text(flag), "' is not one of ", join(choices, ", "), '.');
    }
    return text(flag);
  }

  // Empty for the CPU.
  std::vector<int> gpus() const {
    std::vector<int> gpus;
    if (text("--devices") == "cpu") return gpus;
    for (const std::string& word : split(text("--devices"), ',')) {
      gpus.push_back(number_in(word, "--devices", 0));
    }
    return gpus;
  }

 private:
  static int number_in(const std::string& word, const char* flag, int least) {
    int number = -1;
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, number).ptr != end || number < least) {
      refuse_input(flag, ": '", word, "' is not a whole number of at least ", least, '.');
    }
    return number;
  }

  Defaults values_;
};

// Calls `work` in each rank of a job, and returns the exit status. --devices and --ranks are added
// to the flags.
inline int run(int argc, char** argv, const Defaults& defaults,
               const std::function<void(const Flags&, dist::ProcessGroup&)>& work) try {
  // Under `bazel run`, relative paths should still mean the user's folder.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY")) {
    std::filesystem::current_path(folder);
  }
  std::vector<std::string> words(argv, argv + argc);
  const Flags flags(words, defaults);
  const std::vector<int> gpus = flags.gpus();
  const std::optional<dist::Membership> member = dist::Membership::from_environment();
  if (!member) {  // Nothing has launched this process, so it launches copies of itself.
    words[0] = "/proc/self/exe";
    return dist::supervise(
        words, gpus.empty() ? flags.number("--ranks", 1) : static_cast<int>(gpus.size()));
  }
  if (!gpus.empty() && member->local_rank >= std::ssize(gpus)) {
    refuse_input("--devices: no GPU is left for local rank ", member->local_rank, '.');
  }
  Runtime runtime(gpus.empty() ? cpu_device({.threads = 1})
                               : cuda_device({.ordinal = gpus[member->local_rank]}));
  dist::ProcessGroup group(runtime, *member);
  work(flags, group);
  group.close();
  runtime.close();  // Throws if anything has leaked.
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return dist::exit_status_for(error);
}

}  // namespace coppice::example
