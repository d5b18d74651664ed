#include "nn/io/zip_file.h"

#include <zip.h>

#include <cstdio>
#include <memory>

#include "base/text.h"

namespace coppice::nn {
namespace {

[[noreturn]] void refuse_damaged(const std::string& path, std::string_view cause) {
  refuse_fmt("{}: is a damaged zip file ({}). Copy, download or save it again.", path, cause);
}

std::string read_record(zip_t* archive, const zip_stat_t& record, int64_t offset, int64_t count,
                        const std::string& path) {
  if (record.comp_method != ZIP_CM_STORE) {
    refuse_fmt("{}: is compressed, which torch.save's files are not. Unpack it, or save it again.",
               path);
  }
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(archive, record.index, 0), zip_fclose);
  if (!file) refuse_damaged(path, zip_strerror(archive));
  std::string bytes(count, '\0');
  // libzip checks the CRC when it meets the end. PyTorch can be told to leave it at 0.
  const bool checks = count == static_cast<int64_t>(record.size) && record.crc != 0;
  char past_the_end = 0;
  if ((offset > 0 && zip_fseek(file.get(), offset, SEEK_SET) != 0) ||
      zip_fread(file.get(), bytes.data(), count) != count ||
      (checks && zip_fread(file.get(), &past_the_end, 1) != 0)) {
    refuse_damaged(path, fmt::format("{}: {}", record.name, zip_file_strerror(file.get())));
  }
  return bytes;
}

}  // namespace

std::map<std::string, ByteSource> open_zip(const std::string& path) {
  const auto file_size = static_cast<uint64_t>(open_file(path, INT64_MAX).size());
  zip_t* const opened = zip_open(path.c_str(), ZIP_RDONLY, nullptr);
  if (opened == nullptr) refuse_damaged(path, "it is cut short, or has no list of its records");
  const std::shared_ptr<zip_t> archive(opened, zip_discard);
  std::map<std::string, ByteSource> records;
  for (int64_t index = 0; index < zip_get_num_entries(opened, 0); ++index) {
    zip_stat_t record;
    if (zip_stat_index(opened, index, 0, &record) != 0) refuse_damaged(path, zip_strerror(opened));
    if (record.comp_size > file_size) refuse_damaged(path, "a record is larger than the file");
    records[record.name] = {static_cast<int64_t>(record.comp_size),
                            [archive, record, path](int64_t offset, int64_t count) {
                              return read_record(archive.get(), record, offset, count, path);
                            }};
  }
  return records;
}

std::string zip_of(const std::map<std::string, std::string>& records) {
  const auto check = [](bool is_done) {
    if (!is_done) fail("libzip cannot make a zip file in memory");
  };
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> memory(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr), zip_discard);
  check(archive != nullptr);
  zip_source_keep(memory.get());  // The archive has taken the first reference.
  for (const auto& [name, bytes] : records) {
    constexpr uint16_t kFirstOf1980 = 1 << 5 | 1;
    zip_source_t* const source = zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0);
    const int64_t index = zip_file_add(archive.get(), name.c_str(), source, 0);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0 &&
          zip_file_set_dostime(archive.get(), index, 0, kFirstOf1980, 0) == 0);
  }
  check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();  // Closing has freed it.

  zip_stat_t whole;
  check(zip_source_stat(memory.get(), &whole) == 0 && zip_source_open(memory.get()) == 0);
  std::string bytes(whole.size, '\0');
  check(zip_source_read(memory.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  return bytes;
}

}  // namespace coppice::nn
