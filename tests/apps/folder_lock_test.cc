// On a file system with no locks, such as Lustre without `flock`.

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "apps/run/folder_lock.h"
#include "base/file.h"
#include "tests/support/support.h"

// The linker sends our calls here. They are all about locks.
extern "C" int __wrap_fcntl(int, int, ...) {
  errno = ENOSYS;
  return -1;
}

namespace coppice::app {
namespace {

using test::HasSubstr;

TEST(FolderLock, KeepsASecondJobOutUntilTheFirstEnds) {
  const std::string folder = test::fresh_folder();
  std::optional<FolderLock> first = FolderLock::take(folder);
  EXPECT_TRUE(first && FolderLock::is_held(folder));
  EXPECT_FALSE(FolderLock::take(folder));
  first.reset();
  EXPECT_TRUE(FolderLock::take(folder));
}

TEST(FolderLock, OfAKilledJobIsFree) {
  const std::string folder = test::fresh_folder();
  const pid_t child = fork();
  if (child == 0) {
    const std::optional<FolderLock> lock = FolderLock::take(folder);
    _exit(0);
  }
  waitpid(child, nullptr, 0);
  ASSERT_THAT(read_file(folder + "/lock", 1000), HasSubstr(std::to_string(child)));
  EXPECT_TRUE(FolderLock::take(folder));
}

TEST(FolderLock, OfAnotherMachineHoldsUntilItFallsSilentAndThenEndsItsOwner) {
  const std::string folder = test::fresh_folder();
  const std::optional<FolderLock> ours = FolderLock::take(folder);
  replace_file(folder + "/lock", "coppice elsewhere 1 0 0\n");
  EXPECT_TRUE(FolderLock::is_held(folder));
  EXPECT_THAT(test::error_of([&] {
                if (ours) ours->folder();
              }),
              HasSubstr("nowhere to write"));
  std::filesystem::last_write_time(
      folder + "/lock", std::filesystem::file_time_type::clock::now() - std::chrono::minutes(11));
  EXPECT_TRUE(FolderLock::take(folder));
}

}  // namespace
}  // namespace coppice::app
