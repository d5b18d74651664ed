#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace coppice {

// A protocol buffer, written field by field. The caller takes the fields' numbers from the format's
// schema, so that no generated code is needed. A repeated field is added once for each value.
class ProtoMessage {
 public:
  // Any integer type, bool or enum.
  ProtoMessage& add_int(int field, int64_t value);
  ProtoMessage& add_float(int field, float value);
  ProtoMessage& add_double(int field, double value);
  // A string, or bytes.
  ProtoMessage& add(int field, std::string_view value);
  ProtoMessage& add(int field, const ProtoMessage& value) { return add(field, value.bytes_); }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace coppice
