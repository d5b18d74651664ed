#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "tensor/tensor.h"

namespace coppice::test {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The message of the Error that `action` throws, or "(no error)".
std::string error_of(const std::function<void()>& action);
// The same, but only for an InputError.
std::string input_error_of(const std::function<void()>& action);

// A new, empty folder that Bazel removes after the test.
std::string fresh_folder();

// Normally distributed values.
Tensor random_tensor(Runtime& runtime, const Shape& shape, uint64_t seed,
                     const TensorOptions& options = {});

// Passes when the shapes are equal and each |actual - expected| <= tolerance * max(1, |expected|).
::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance);

// How many entries /proc/self/NAME has: "task" for threads, "fd" for descriptors.
int proc_entries(const std::string& name);

}  // namespace coppice::test
