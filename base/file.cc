#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <tuple>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"

namespace coppice {
namespace {

[[noreturn]] void fail_to_write(const std::string& path, int error_number) {
  const bool full = error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG;
  throw WriteError(fmt::format("{}: cannot write: {}. {}", path, system_message(error_number),
                               full ? "Free some space, or choose another disk."
                                    : "Check that its folder exists and is writable."));
}

// Leaves errno set on failure.
bool write_all(const Descriptor& file, std::string_view content) {
  if (!file.is_open()) return false;
  while (!content.empty()) {
    const ssize_t written = ::write(file.get(), content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) content.remove_prefix(written);
  }
  return true;
}

void sync_folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : path.substr(0, slash + 1);
  const Descriptor opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems cannot sync a folder; the file itself is safe by now.
  if (opened.is_open()) ::fsync(opened.get());
}

// A file under a temporary name, which is removed unless commit() gives it the real one.
class PartialFile final : public ByteSink {
 public:
  explicit PartialFile(const std::string& path)
      : path_(path),
        partial_(fmt::format("{}.partial-{}", path, ::getpid())),
        file_(::open(partial_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
    require(file_.is_open());
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() override {
    if (!is_committed_) ::unlink(partial_.c_str());
  }

  void append(std::string_view bytes) override {
    if (pending_.size() + bytes.size() <= kMostPending) {
      pending_ += bytes;
      return;
    }
    flush();
    require(write_all(file_, bytes));
  }

  void overwrite(int64_t offset, std::string_view bytes) override {
    flush();
    require(::lseek(file_.get(), offset, SEEK_SET) >= 0 && write_all(file_, bytes) &&
            ::lseek(file_.get(), 0, SEEK_END) >= 0);
  }

  void commit() {
    flush();
    require(::fsync(file_.get()) == 0 && std::rename(partial_.c_str(), path_.c_str()) == 0);
    is_committed_ = true;
    sync_folder_of(path_);
  }

 private:
  static constexpr size_t kMostPending = size_t{1} << 20;

  void require(bool succeeded) const {
    if (!succeeded) fail_to_write(path_, errno);
  }
  void flush() {
    require(write_all(file_, pending_));
    pending_.clear();
  }

  std::string path_;
  std::string partial_;
  Descriptor file_;
  std::string pending_;
  bool is_committed_ = false;
};

// Fewer bytes only at the end of the file.
std::string read_at(const Descriptor& file, const std::string& path, int64_t offset,
                    int64_t count) {
  std::string content(count, '\0');
  int64_t filled = 0;
  while (filled < count) {
    const ssize_t got =
        ::pread(file.get(), content.data() + filled, count - filled, offset + filled);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) refuse_fmt("{}: cannot read: {}", path, system_message(errno));
    if (got > 0) filled += got;
  }
  content.resize(filled);
  return content;
}

std::pair<Descriptor, int64_t> open_with_size(const std::string& path, int64_t max_bytes) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file.is_open() || ::fstat(file.get(), &status) != 0) {
    refuse_fmt("{}: cannot read: {}. Check the path.", path, system_message(errno));
  }
  if (!S_ISREG(status.st_mode)) {
    refuse_fmt("{}: is {}. Give the path of a file.", path,
               S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  if (status.st_size > max_bytes) {
    refuse_fmt("{}: is {}, over the limit of {} for this kind of file. Check the path.", path,
               readable_bytes(status.st_size), readable_bytes(max_bytes));
  }
  return {std::move(file), status.st_size};
}

}  // namespace

bool is_there(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

std::string read_file(const std::string& path, int64_t max_bytes) {
  const auto [file, size] = open_with_size(path, max_bytes);
  return read_at(file, path, 0, size);
}

ByteSource open_file(const std::string& path, int64_t max_bytes) {
  auto [opened, size] = open_with_size(path, max_bytes);
  const auto file = std::make_shared<Descriptor>(std::move(opened));
  return {size, [file, path](int64_t offset, int64_t count) {
            std::string bytes = read_at(*file, path, offset, count);
            if (std::ssize(bytes) < count) refuse_fmt("{}: was cut short while it was read.", path);
            return bytes;
          }};
}

void replace_file(const std::string& path, std::string_view content) {
  replace_file_with(path, [&](ByteSink& file) { file.append(content); });
}

void replace_file_with(const std::string& path, const std::function<void(ByteSink&)>& write) {
  PartialFile file(path);
  write(file);
  file.commit();
}

void append_to_file(const std::string& path, std::string_view content) {
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file.is_open()) fail_to_write(path, errno);
  const off_t size = ::lseek(file.get(), 0, SEEK_END);
  if (write_all(file, content)) return;
  const int error_number = errno;
  std::ignore = ::ftruncate(file.get(), size);  // Half a line would spoil the next one too.
  fail_to_write(path, error_number);
}

int64_t sync_file(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file.is_open() && errno == ENOENT) return 0;
  if (!file.is_open() || ::fsync(file.get()) != 0) fail_to_write(path, errno);
  return ::lseek(file.get(), 0, SEEK_END);
}

void make_folder(const std::string& path) {
  if (::mkdir(path.c_str(), 0777) == 0) return sync_folder_of(path);
  if (errno != EEXIST) fail_to_write(path, errno);
}

}  // namespace coppice
