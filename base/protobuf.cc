#include "base/protobuf.h"

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <bit>

namespace coppice {
namespace {

using Coder = google::protobuf::io::CodedOutputStream;

enum WireType { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

template <class Value>
void append(std::string& bytes, int field, WireType type, Value value,
            uint8_t* (*encode)(Value, uint8_t*)) {
  std::array<uint8_t, 16> buffer{};
  uint8_t* const end = encode(value, Coder::WriteTagToArray(field << 3 | type, buffer.data()));
  bytes.append(buffer.data(), end);
}

}  // namespace

ProtoMessage& ProtoMessage::add_int(int field, int64_t value) {
  append<uint64_t>(bytes_, field, kVarint, value, Coder::WriteVarint64ToArray);
  return *this;
}

ProtoMessage& ProtoMessage::add_float(int field, float value) {
  append(bytes_, field, kFixed32, std::bit_cast<uint32_t>(value),
         Coder::WriteLittleEndian32ToArray);
  return *this;
}

ProtoMessage& ProtoMessage::add_double(int field, double value) {
  append(bytes_, field, kFixed64, std::bit_cast<uint64_t>(value),
         Coder::WriteLittleEndian64ToArray);
  return *this;
}

ProtoMessage& ProtoMessage::add(int field, std::string_view value) {
  append<uint64_t>(bytes_, field, kLengthDelimited, value.size(), Coder::WriteVarint64ToArray);
  bytes_ += value;
  return *this;
}

}  // namespace coppice
