#include "apps/examples/example_main.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <sstream>

namespace coppice::example {
namespace {

void add_flag(CLI::App& parser, const Flag& flag) {
  if (int* const* number = std::get_if<int*>(&flag.value)) {
    parser.add_option(flag.name, **number)->check(CLI::Range(flag.least, INT_MAX));
    return;
  }
  CLI::Option* option = parser.add_option(flag.name, *std::get<std::string*>(flag.value));
  if (!flag.choices.empty()) option->check(CLI::IsMember(flag.choices));
}

// Empty for the CPU.
std::vector<int> gpus_in(const std::string& devices) {
  std::vector<int> gpus;
  if (devices == "cpu") return gpus;
  std::istringstream words(devices + ',');
  for (std::string word; std::getline(words, word, ',');) {
    int& gpu = gpus.emplace_back(-1);
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, gpu).ptr != end || gpu < 0) {
      refuse_input("--devices: '", word, "' is not a GPU's number.");
    }
  }
  return gpus;
}

void run_rank(const dist::Membership& member, const std::vector<int>& gpus,
              const std::function<void(dist::ProcessGroup&)>& work) {
  if (!gpus.empty() && member.local_rank >= std::ssize(gpus)) {
    refuse_input("--devices: no GPU is left for local rank ", member.local_rank, '.');
  }
  Runtime runtime(gpus.empty() ? cpu_device({.threads = 1})
                               : cuda_device({.ordinal = gpus[member.local_rank]}));
  dist::ProcessGroup group(runtime, member);
  work(group);
  group.close();
  runtime.close();  // Throws if anything has leaked.
}

}  // namespace

int run(int argc, char** argv, const std::vector<Flag>& flags,
        const std::function<void(dist::ProcessGroup&)>& work, int default_ranks) try {
  // Under `bazel run`, relative paths should still mean the user's folder.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY")) {
    std::filesystem::current_path(folder);
  }
  CLI::App parser;
  parser.allow_extras()->option_defaults()->always_capture_default()->take_last();
  std::string devices = "cpu";
  parser.add_option("--devices", devices, "cpu, or GPUs such as 0,1");
  int ranks = default_ranks;
  add_flag(parser, {"--ranks", &ranks});
  for (const Flag& flag : flags) add_flag(parser, flag);
  try {
    parser.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return parser.exit(error) == 0 ? 0 : 2;
  }
  for (const std::string& word : parser.remaining()) {
    refuse_input(word, ": there is no such flag. --help lists them.");
  }
  const std::vector<int> gpus = gpus_in(devices);

  if (const auto member = dist::Membership::from_environment()) {
    run_rank(*member, gpus, work);
    return 0;
  }
  // Nothing has launched this process, so it launches copies of itself.
  std::vector<std::string> command(argv, argv + argc);
  command[0] = "/proc/self/exe";
  return dist::supervise(command, gpus.empty() ? ranks : static_cast<int>(gpus.size()));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return dist::exit_status_for(error);
}

}  // namespace coppice::example
