#include "apps/trainer/checkpoint_folder.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>

#include "apps/trainer/checkpoint_format.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxFileBytes = int64_t{64} << 30;
constexpr size_t kLeastDigits = 6;

}  // namespace

std::string CheckpointFolder::file(int64_t number) const {
  const std::string digits = std::to_string(number);
  const std::string zeros(kLeastDigits - std::min(kLeastDigits, digits.size()), '0');
  return fmt::format("{}/{}{}.safetensors", path_, zeros, digits);
}

std::vector<int64_t> CheckpointFolder::numbers() const {
  std::vector<int64_t> numbers;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, error)) {
    const std::string name = entry.path().filename();
    uint32_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    if (name == fs::path(file(number)).filename()) numbers.push_back(number);
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    refuse_fmt("{}: cannot read: {}. Check that it is your folder.", path_, error.message());
  }
  std::ranges::sort(numbers, std::greater());
  return numbers;
}

std::optional<CheckpointFolder::Found> CheckpointFolder::newest_good() {
  Found found;
  for (const int64_t number : numbers()) {
    found.path = file(number);
    found.bytes = {};
    try {
      found.bytes = open_file(found.path, kMaxFileBytes);
      const Checkpoint checkpoint = parse_checkpoint(found.path, found.bytes);
      found.origin = checkpoint.origin;
      found.state = checkpoint.state;
      last_good_ = number;
      return found;
    } catch (const InputError& error) {
      if (has_right_checksum(found.bytes)) throw;  // A newer Coppice's work must not be replaced.
      found.passed_over.emplace_back(error.what());
    }
  }
  if (found.passed_over.empty()) return std::nullopt;
  refuse_fmt(
      "{} No good checkpoint is left. Put back a copy of one, or start a new run, with --weights "
      "to go on from a finished level.",
      join(found.passed_over, " "));
}

void CheckpointFolder::add(const std::function<void(ByteSink&)>& write) {
  make_folder(path_);
  const std::vector<int64_t> earlier = numbers();
  const int64_t number = earlier.empty() ? 1 : earlier.front() + 1;
  replace_file_with(file(number), write);
  for (const int64_t old : earlier) {
    std::error_code ignored;  // The next call tries again.
    if (old != last_good_) fs::remove(file(old), ignored);
  }
  last_good_ = number;
}

}  // namespace coppice::app
