#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/range.h"
#include "tensor/named_tensors.h"
#include "tensor/types/dtype.h"
#include "tensor/types/random.h"
#include "tensor/types/shape.h"

namespace coppice::data {

// A sample that could not be read, and was passed over.
struct SkippedSample {
  int64_t index;
  std::string cause;
};

// This rank's part of one step. It may have no rows.
struct Batch {
  NamedTensors tensors;          // By field, each of shape [size, ...].
  int64_t size = 0;              // Rows on this rank.
  int64_t global_size = 0;       // Rows on all ranks together: what a mean loss divides by.
  int64_t step = 0;              // Within the epoch.
  int64_t first_place = 0;       // Of row 0, in the epoch's global order. The other rows follow it.
  std::vector<int64_t> indices;  // Of each row, in the data set.
  std::vector<Range> shards;     // The rows of each shard that this rank owns.
  std::vector<SkippedSample> skipped;  // On this rank, in the order of their rows.
};

// One named part of every sample. In a batch of N it becomes a tensor of shape [N, shape...].
struct Field {
  int64_t bytes() const { return shape.count() * size_of(dtype); }

  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
  // Of the batch. Under kChannelsLast a sample of shape [C, H, W] is written in the order H, W, C.
  Layout layout = Layout::kRowMajor;
};

inline constexpr int kMaxFields = 64;

// One row of a batch that is being filled. It owns nothing, and is valid only during get().
class Sample {
 public:
  // Sets the row to zeros. `columns` has the address of row 0 of each field.
  Sample(std::span<const Field> fields, std::span<std::byte* const> columns, int64_t row,
         std::any& workspace);

  // The field's elements, in memory order. T must be the type that stores the field's dtype.
  template <class T>
  std::span<T> values(std::string_view name) {
    const std::span<std::byte> bytes = bytes_of(name, dtype_of<T>());
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  // Gives every element of the field this value: for a label, say.
  template <class T>
  void set(std::string_view name, T value) {
    for (T& element : values<T>(name)) element = value;
  }

  // The calling worker's own T, made on first use: buffers to reuse from sample to sample. What a
  // sample finds there must not affect its values.
  template <class T>
  T& workspace() {
    T* held = std::any_cast<T>(&workspace_);
    return held != nullptr ? *held : workspace_.emplace<T>();
  }

  // Throws if a field was never asked for.
  void check_complete() const;

 private:
  std::span<std::byte> bytes_of(std::string_view name, DType dtype);

  std::span<const Field> fields_;
  std::span<std::byte* const> columns_;
  int64_t row_;
  std::any& workspace_;
  uint64_t written_ = 0;  // A bit per field.
};

// The host's side of a batch whose rows are all written. It is valid only during finish().
class FilledRows {
 public:
  FilledRows(std::span<const Field> fields, std::span<std::byte* const> columns, RandomKey key,
             int64_t first_place)
      : fields_(fields), columns_(columns), key_(key), first_place_(first_place) {}

  // What get() wrote. Reading it does not wait for the device.
  template <class T>
  std::span<const T> values(std::string_view name, int64_t row) const {
    const std::span<const std::byte> bytes = bytes_of(name, dtype_of<T>(), row);
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  // The numbers of one of the batch's shards, which are the same whichever rank owns it.
  Random random_for(Range shard) const { return Random(key_, first_place_ + shard.begin); }

 private:
  std::span<const std::byte> bytes_of(std::string_view name, DType dtype, int64_t row) const;

  std::span<const Field> fields_;
  std::span<std::byte* const> columns_;
  RandomKey key_;
  int64_t first_place_;
};

// Samples of one fixed shape, by index:
//
//   class NoisySquares : public Dataset {
//     int64_t size() const override { return 1000; }
//     std::vector<Field> fields() const override { return {{"x"}, {"y"}}; }
//     void get(int64_t index, Random& random, Sample& sample) const override {
//       const float x = index / 1000.0F;
//       sample.set("x", x);
//       sample.set("y", x * x + 0.1F * random.normal());
//     }
//   };
class Dataset {
 public:
  virtual ~Dataset() = default;

  // Neither of these may change.
  virtual int64_t size() const = 0;
  virtual std::vector<Field> fields() const = 0;

  // Writes every field of a sample, straight into the batch. Several threads call it at once. Draw
  // random numbers only from `random`, and batches are the same whoever fills them.
  virtual void get(int64_t index, Random& random, Sample& sample) const = 0;

  // Work on a whole batch, such as mixing its rows. Loader::next() calls it once the upload is
  // queued. It may queue work on the device, and change, add or remove tensors.
  virtual void finish(Batch& /*batch*/, const FilledRows& /*rows*/) const {}
};

// Throws unless there are 1 to kMaxFields fields, with names of their own and no negative size.
void check_fields(std::span<const Field> fields);

}  // namespace coppice::data
