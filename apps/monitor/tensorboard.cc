#include "apps/monitor/tensorboard.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <filesystem>

#include "base/file.h"
#include "base/protobuf.h"
#include "base/text.h"

// A file is a sequence of TFRecords, each of which holds one Event of TensorBoard's event.proto.
namespace coppice::app {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFileStem = "events.out.tfevents.";

enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum SummaryField { kValue = 1 };
enum ValueField { kTag = 1, kSimpleValue = 2 };
enum SessionLogField { kStatus = 1 };
constexpr int kStatusStart = 1;

template <class T>
std::string bytes_of(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// CRC-32C, rotated and offset as TFRecords store it.
std::string masked_checksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78U;
  }
  return bytes_of<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string event_record(int64_t step, EventField field, const std::string& content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event = ProtoMessage()
                                .add_double(kWallTime, now.count())
                                .add_int(kStep, step)
                                .add(field, content)
                                .bytes();
  const std::string length = bytes_of<uint64_t>(event.size());
  return length + masked_checksum(length) + event + masked_checksum(event);
}

int64_t size_of_file(const std::string& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  return error ? 0 : static_cast<int64_t>(size);
}

}  // namespace

void EventFiles::follow(const std::string& folder) {
  if (!path_.empty()) path_.replace(0, folder_.size(), folder);
  folder_ = folder;
}

void EventFiles::add(int64_t step, const Scalars& scalars) {
  std::error_code error;
  // People delete the folder to clear their plots, which must not end a run.
  if (path_.empty() || !fs::exists(path_, error)) start_file();
  ProtoMessage summary;
  for (const auto& [tag, value] : scalars) {
    summary.add(kValue,
                ProtoMessage().add(kTag, tag).add_float(kSimpleValue, static_cast<float>(value)));
  }
  append_to_file(path_, event_record(step, kSummary, summary.bytes()));
}

// TensorBoard reads files in the order of their names. A start event makes one that is already
// running forget the steps from there on, which it may have read before they were rolled back.
void EventFiles::start_file() {
  std::error_code error;  // Writing reports it.
  fs::create_directory(folder_, error);
  for (size_t number = paths().size(); path_.empty() || fs::exists(path_, error); ++number) {
    const std::string digits = std::to_string(number);
    path_ = fmt::format("{}/{}{}{}.coppice", folder_, kFileStem,
                        std::string(10 - digits.size(), '0'), digits);
  }
  append_to_file(path_, event_record(0, kFileVersion, "brain.Event:2") +
                            event_record(first_new_step_, kSessionLog,
                                         ProtoMessage().add_int(kStatus, kStatusStart).bytes()));
}

int64_t EventFiles::bytes() const {
  int64_t total = 0;
  for (const std::string& path : paths()) total += size_of_file(path);
  return total;
}

// A file that is left with nothing stays, so that its name is not used again.
void EventFiles::roll_back(int64_t bytes, int64_t step) {
  for (const std::string& path : paths()) {
    const int64_t kept = std::min(size_of_file(path), bytes);
    std::error_code error;
    fs::resize_file(path, kept, error);
    if (error) fail_fmt("{}: cannot cut it back to the checkpoint: {}", path, error.message());
    bytes -= kept;
  }
  path_.clear();
  first_new_step_ = step + 1;
}

std::vector<std::string> EventFiles::paths() const {
  std::vector<std::string> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, error)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kFileStem) && name.ends_with(".coppice")) found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace coppice::app
