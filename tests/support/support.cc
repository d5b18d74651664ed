#include "tests/support/support.h"

#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "base/text.h"
#include "tensor/types/random.h"

namespace coppice::test {
namespace {

template <class Kind>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "(no error)";
}

}  // namespace

std::string error_of(const std::function<void()>& action) { return message_of<Error>(action); }

std::string input_error_of(const std::function<void()>& action) {
  return message_of<InputError>(action);
}

std::string fresh_folder() {
  std::string path = ::testing::TempDir() + "folder-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) fail_fmt("{}: cannot create", path);
  return path;
}

Tensor random_tensor(Runtime& runtime, const Shape& shape, uint64_t seed,
                     const TensorOptions& options) {
  Random random{RandomKey(seed)};
  std::vector<float> values(shape.count());
  for (float& value : values) value = random.normal();
  Tensor tensor = Tensor::empty(runtime, shape, options);
  tensor.copy_from(Tensor::from(runtime, shape, values));
  return tensor;
}

::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                    double tolerance) {
  if (actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure()
           << fmt::format("shape {}, expected {}", actual.shape(), expected.shape());
  }
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    if (std::isfinite(wanted[i]) &&
        std::abs(got[i] - wanted[i]) <= tolerance * std::max(1.0, std::abs(wanted[i]))) {
      continue;
    }
    return ::testing::AssertionFailure() << fmt::format("element {} of {} is {}, expected {}", i,
                                                        actual.shape(), got[i], wanted[i]);
  }
  return ::testing::AssertionSuccess();
}

int proc_entries(const std::string& name) {
  const std::filesystem::directory_iterator entries("/proc/self/" + name);
  return static_cast<int>(std::distance(begin(entries), end(entries)));
}

}  // namespace coppice::test
