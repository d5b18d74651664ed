#include "dist/launch/secret_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/text.h"
#include "dist/launch/variables.h"

namespace coppice::dist {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeading = "The secret of a Coppice job while its ranks meet.\n";

std::string file_name(const Nonce& name) {
  return ".coppice-secret-" + std::string(name.begin(), name.end());
}

// The folder and those above it, the nearest first.
std::vector<fs::path> lineage(const std::string& folder) {
  std::error_code ignored;
  std::vector<fs::path> all = {fs::absolute(folder, ignored)};
  while (all.back().has_relative_path()) all.push_back(all.back().parent_path());
  return all;
}

// Some file systems ignore the mode that a file is made with.
bool is_private(const Descriptor& file) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

}  // namespace

std::vector<std::string> secret_folders(const Membership& member, bool is_on_one_machine) {
  std::vector<std::string> folders = member.shared_folders;
  std::error_code ignored;
  folders.insert(folders.end(), {fs::current_path(ignored), variable("HOME")});
  if (is_on_one_machine) folders.emplace_back("/tmp");
  std::erase(folders, "");
  return folders;
}

SecretFile::SecretFile(const std::string& secret, const std::vector<std::string>& folders) {
  const std::string content = fmt::format("{}{}", kHeading, secret);
  for (const std::string& folder : folders) {
    for (const fs::path& place : lineage(folder)) {
      if (std::error_code ignored; !fs::is_directory(place, ignored)) continue;
      const std::string path = place / file_name(name_);
      const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
      if (!file.is_open()) break;
      if (is_private(file) &&
          write(file.get(), content.data(), content.size()) == std::ssize(content)) {
        paths_.push_back(path);
      } else {
        unlink(path.c_str());
      }
      break;
    }
  }
}

SecretFile::~SecretFile() {
  for (const std::string& path : paths_) unlink(path.c_str());
}

std::optional<std::string> SecretFile::read(const Nonce& name,
                                            const std::vector<std::string>& folders) {
  // The name comes from a listener that has proved nothing yet.
  if (!std::ranges::all_of(name, [](unsigned char letter) { return std::isxdigit(letter) != 0; })) {
    return std::nullopt;
  }
  for (const std::string& folder : folders) {
    for (const fs::path& place : lineage(folder)) {
      const Descriptor file(
          open((place / file_name(name)).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
      if (!is_private(file)) continue;
      std::string content(kHeading.size() + kSecretLength, '\0');
      if (::read(file.get(), content.data(), content.size()) == std::ssize(content) &&
          content.starts_with(kHeading)) {
        return content.substr(kHeading.size());
      }
    }
  }
  return std::nullopt;
}

}  // namespace coppice::dist
