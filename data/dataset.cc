#include "data/dataset.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"

namespace coppice::data {
namespace {

size_t column_of(std::span<const Field> fields, std::string_view name, DType dtype) {
  const auto field = std::ranges::find(fields, name, &Field::name);
  if (field == fields.end()) fail_fmt("there is no field '{}'. Declare it in fields().", name);
  if (field->dtype != dtype) fail_fmt("field '{}' is {}, not {}", name, field->dtype, dtype);
  return field - fields.begin();
}

}  // namespace

Sample::Sample(std::span<const Field> fields, std::span<std::byte* const> columns, int64_t row,
               std::any& workspace)
    : fields_(fields), columns_(columns), row_(row), workspace_(workspace) {
  // Otherwise an element that get() skips would show whichever batch used the buffer before.
  for (size_t i = 0; i < fields.size(); ++i) {
    const int64_t bytes = fields[i].bytes();
    std::memset(columns[i] + row * bytes, 0, bytes);
  }
}

std::span<std::byte> Sample::bytes_of(std::string_view name, DType dtype) {
  const size_t column = column_of(fields_, name, dtype);
  written_ |= uint64_t{1} << column;
  const int64_t bytes = fields_[column].bytes();
  return {columns_[column] + row_ * bytes, static_cast<size_t>(bytes)};
}

void Sample::check_complete() const {
  for (size_t i = 0; i < fields_.size(); ++i) {
    if ((written_ >> i & 1) == 0) fail_fmt("get() did not write field '{}'", fields_[i].name);
  }
}

std::span<const std::byte> FilledRows::bytes_of(std::string_view name, DType dtype,
                                                int64_t row) const {
  const size_t column = column_of(fields_, name, dtype);
  const int64_t bytes = fields_[column].bytes();
  return {columns_[column] + row * bytes, static_cast<size_t>(bytes)};
}

void check_fields(std::span<const Field> fields) {
  if (fields.empty() || fields.size() > kMaxFields) {
    fail_fmt("Dataset: declare 1 to {} fields, not {}", kMaxFields, fields.size());
  }
  for (const Field& field : fields) {
    if (std::ranges::count(fields, field.name, &Field::name) > 1) {
      fail_fmt("Dataset: two fields are named '{}'", field.name);
    }
    if (std::ranges::any_of(field.shape, [](int64_t size) { return size < 0; })) {
      fail_fmt("Dataset: field '{}' has a negative size: {}", field.name, field.shape);
    }
  }
}

}  // namespace coppice::data
