#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "tensor/backend/backend.h"
#include "tensor/conformance/tolerance.h"
#include "tensor/tensor.h"
#include "tensor/types/random.h"

namespace coppice::conformance {

// One view of a launch, inside a buffer of its own with guard bytes around it and in its gaps. The
// host keeps an image of the buffer, and only ever copies it whole.
class Operand {
 public:
  // `layout` gives the dtype, shape and strides. A misaligned view starts one element past an
  // aligned address. The elements start as NaN, or with all bits set.
  Operand(Runtime& runtime, const View& layout, bool misaligned);

  operator View() const;
  // The same elements in the host's image.
  View elements() const { return view_in(image_.data()); }
  // What element `index` was before the launch.
  double operator[](int64_t index) const { return values_[index]; }

  // `source` is in host memory, with equally many elements.
  void assign(const View& source);
  void upload();
  void download();

  // Whether the launch changed a byte that is not part of an output's element.
  bool has_stray_write() const;
  uint64_t hash(uint64_t seed) const;

  std::optional<Tolerance> tolerance;  // Only outputs have one.

 private:
  View view_in(const void* buffer) const;
  void copy_elements(const std::vector<std::byte>& from, std::vector<std::byte>& to) const;

  View layout_;
  int64_t start_;  // In bytes.
  std::vector<double> values_;
  std::vector<std::byte> image_;
  std::vector<std::byte> uploaded_;
  Tensor buffer_;
};

enum class Size { kEmpty, kSmall, kLarge };

// Everything that decides a trial's shapes and values.
struct Plan {
  RandomKey key;
  DType dtype;
  Size size;
  int round;
  int variant;
};

// A case is run up to three times from one plan, and draws the same numbers each time.
enum class Pass {
  kActual,      // On the candidate.
  kExpected,    // On the reference, with the same values widened to fp64.
  kMagnitudes,  // The same again with their absolute values, to scale the error of sums.
};

struct Spec {
  Shape shape;
  std::optional<DType> dtype;      // By default, the trial's.
  std::optional<Strides> strides;  // By default, row-major.
  // Adds 2^53 to int64 values, where neither fp32 nor fp64 can tell neighbours apart.
  bool huge_integers = false;
};

// Gives the element at a row-major index.
using Draw = std::function<double(int64_t)>;

// One launch in the making: what a case draws its choices and operands from.
class Trial {
 public:
  Trial(Runtime& runtime, const Plan& plan, Pass pass)
      : runtime_(runtime), plan_(plan), pass_(pass), random_(plan.key) {}

  DType dtype() const { return plan_.dtype; }
  DType accumulator() const { return accumulator_of(plan_.dtype); }
  int variant() const { return plan_.variant; }
  bool is_empty() const { return plan_.size == Size::kEmpty; }
  bool is_large() const { return plan_.size == Size::kLarge; }

  // Choices that the round makes, so that none is missed: its bits, and each option in turn.
  bool flag(int bit) const { return (plan_.round >> bit & 1) != 0; }
  template <class T>
  T in_turn(std::initializer_list<T> options) const {
    return options.begin()[plan_.round % options.size()];
  }

  // Random choices. Make one in each statement or in braces, where the order is defined.
  int64_t between(int64_t low, int64_t high) { return low + random_.below(high - low + 1); }
  bool one_in(uint32_t odds) { return random_.bits() % odds == 0; }
  template <class T = int64_t>
  T any_of(std::initializer_list<T> options) {
    return options.begin()[random_.below(options.size())];
  }
  // Sizes on both sides of every vector width.
  int64_t awkward_size() { return any_of<int64_t>({1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 64, 100}); }
  // Uniform, with mean 0 and deviation 1, and every bit of an fp64 in use.
  double noise();

  // Noise, or small whole numbers for a dtype that is not floating.
  Draw ordinary(std::optional<DType> dtype = {});
  Draw uniform(double low, double high);
  // A few values, so that many are equal.
  Draw ties();
  // `draw`, except that about one value in `odds` is a NaN, an infinity or a signed zero, when the
  // trial's dtype is floating.
  Draw with_specials(Draw draw, uint32_t odds = 8);

  // Operands live as long as the trial, so a tolerance may refer to them. To have a kernel work in
  // place, give an input a tolerance.
  Operand& input(const Spec& spec, const Draw& draw = {});
  Operand& output(const Spec& spec, Tolerance tolerance);

  template <class... Args>
  void note(fmt::format_string<Args...> format, Args&&... args) {
    notes_ += ' ' + fmt::format(format, std::forward<Args>(args)...);
  }
  void expect_error(std::string message) { expected_error_ = std::move(message); }

  template <class Call>
  void launch(Call call) {
    for (Operand& operand : operands_) operand.upload();
    runtime_.launch(std::move(call));
  }

  // The rest is for the suite.

  Runtime& runtime() const { return runtime_; }
  void download();
  const std::deque<Operand>& operands() const { return operands_; }
  const std::string& expected_error() const { return expected_error_; }
  std::string description() const;

 private:
  Operand& add_operand(const Spec& spec);

  Runtime& runtime_;
  Plan plan_;
  Pass pass_;
  Random random_;
  bool misaligned_ = one_in(2);
  std::deque<Operand> operands_;
  std::string notes_;
  std::string expected_error_;
};

// Channels-last with no gaps.
Spec image(const Shape& shape, std::optional<DType> dtype = {});

}  // namespace coppice::conformance
