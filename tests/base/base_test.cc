#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <limits>

#include "base/descriptor.h"
#include "base/file.h"
#include "base/ledger.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/thread.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

using ::testing::StartsWith;

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  return names;
}

TEST(Ledger, CountsAnEntryForAsLongAsItLives) {
  const Ledger ledger;
  {
    const Ledger::Entry bytes = ledger.enter(Purpose::kParameters, 1 << 20);
    const Ledger::Entry threads = Ledger(ledger).enter(Resource::kThreads, 2);
    EXPECT_EQ(ledger.balance()[Purpose::kParameters], 1 << 20);
    EXPECT_EQ(to_string(ledger.balance()), "parameters 1.0 MiB, threads 2");
  }
  EXPECT_TRUE(ledger.balance().is_zero());
  EXPECT_EQ(to_string(ledger.balance()), "nothing");
}

TEST(Ledger, AMovedEntryCountsOnceAndReleasesWhatItReplaces) {
  const Ledger ledger;
  Ledger::Entry first = ledger.enter(Resource::kHandles, 3);
  Ledger::Entry second = ledger.enter(Resource::kHandles, 10);
  second = std::move(first);
  EXPECT_EQ(ledger.balance()[Resource::kHandles], 3);
  second = {};
  EXPECT_TRUE(ledger.balance().is_zero());
}

TEST(Ledger, CachesCanBeLeftOut) {
  const Ledger ledger;
  const Ledger::Entry reserved = ledger.enter(Resource::kReservedBytes, 2048);
  const Ledger::Entry plan = ledger.enter(Resource::kPlans);
  const Ledger::Entry mapping = ledger.enter(Resource::kMappings);
  EXPECT_EQ(to_string(ledger.balance()), "mappings 1, reserved 2.0 KiB, plans 1");
  EXPECT_EQ(to_string(ledger.balance().without_caches()), "mappings 1");
}

TEST(Ledger, CountsThreadsThatUseItAtOnce) {
  const Ledger ledger;
  {
    const auto churn = [&] {
      for (int i = 0; i < 10000; ++i) static_cast<void>(ledger.enter(Purpose::kBatches, i));
    };
    const Thread first(ledger, "first", churn);
    const Thread second(ledger, "second", churn);
    EXPECT_EQ(ledger.balance()[Resource::kThreads], 2);
  }
  EXPECT_TRUE(ledger.balance().is_zero());
}

TEST(Descriptor, TheLedgerAgreesWithProc) {
  const Ledger ledger;
  const int before = proc_entries("fd");
  const auto expect_open = [&](int count) {
    EXPECT_EQ(ledger.balance()[Resource::kDescriptors], count);
    EXPECT_EQ(proc_entries("fd") - before, count);
  };
  {
    Descriptor first(::open("/dev/null", O_RDONLY), ledger);
    Descriptor second(::open("/dev/null", O_RDONLY), ledger);
    const Descriptor failed(-1, ledger);
    expect_open(2);
    first = std::move(second);
    expect_open(1);
  }
  expect_open(0);
}

TEST(File, ReplacingLeavesAnOpenReaderWithTheOldFileWhole) {
  const std::string folder = fresh_folder();
  const std::string path = folder + "/state";
  replace_file(path, "old content");
  const Descriptor reader(::open(path.c_str(), O_RDONLY));
  const std::string binary("n\0w", 3);
  replace_file(path, binary);
  EXPECT_EQ(read_file(path, 100), binary);
  std::string old(11, ' ');
  EXPECT_EQ(::read(reader.get(), old.data(), old.size()), 11);
  EXPECT_EQ(old, "old content");
  EXPECT_THAT(names_in(folder), ElementsAre("state"));
}

TEST(File, AFailedReplacementNamesTheFileAndLeavesNoPartOfIt) {
  const std::string folder = fresh_folder();
  std::filesystem::create_directory(folder + "/taken");
  EXPECT_THAT(error_of([&] { replace_file(folder + "/taken", "x"); }),
              StartsWith(folder + "/taken: cannot write: Is a directory"));
  EXPECT_THAT(error_of([&] { replace_file(folder + "/none/file", "x"); }),
              HasSubstr("Check that its folder exists"));
  EXPECT_THAT(names_in(folder), ElementsAre("taken"));
}

TEST(File, AppendingCreatesAndThenExtends) {
  const std::string path = fresh_folder() + "/log";
  EXPECT_FALSE(is_there(path));
  append_to_file(path, "");
  EXPECT_TRUE(is_there(path));
  EXPECT_EQ(read_file(path, 0), "");
  append_to_file(path, "one\n");
  append_to_file(path, "two\n");
  EXPECT_EQ(read_file(path, 8), "one\ntwo\n");
  EXPECT_THAT(error_of([&] { append_to_file(path + "/below", "x"); }), HasSubstr("cannot write"));
}

TEST(File, ReadingRefusesWhatIsMissingTooLargeOrNoFile) {
  const std::string folder = fresh_folder();
  const auto refusal = [&](const std::string& name) {
    return input_error_of([&] { read_file(folder + name, 4); });
  };
  replace_file(folder + "/large", "12345");
  ASSERT_EQ(::mkfifo((folder + "/pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal("/none"), StartsWith(folder + "/none: cannot read: No such file"));
  EXPECT_THAT(refusal("/large"), HasSubstr("is 5 bytes, over the limit of 4 bytes"));
  EXPECT_THAT(refusal("/pipe"), HasSubstr("is not a regular file"));
  EXPECT_THAT(refusal(""), HasSubstr("is a folder"));
}

TEST(Text, JoinsWordsAndNumbers) {
  EXPECT_EQ(fmt::format("a {}{}{} {}", -3, std::string(" "), 0.1, Shape{2, 3}), "a -3 0.1 [2, 3]");
  EXPECT_EQ(join({"a", "", "b"}, ", "), "a, , b");
  EXPECT_EQ(join({}, ", "), "");
}

TEST(Text, WritesNumbersForPeople) {
  EXPECT_EQ(shortest_decimal(0.1 + 0.2), "0.30000000000000004");
  EXPECT_EQ(with_commas(999), "999");
  EXPECT_EQ(with_commas(-100000), "-100,000");
  EXPECT_EQ(with_commas(std::numeric_limits<int64_t>::min()), "-9,223,372,036,854,775,808");
  EXPECT_EQ(readable_bytes(1023), "1023 bytes");
  EXPECT_EQ(readable_bytes(7 << 19), "3.5 MiB");
  EXPECT_EQ(readable_bytes(int64_t{1} << 50), "1024.0 TiB");
}

TEST(Error, ClosingQuietlyPrintsInsteadOfThrowing) {
  ::testing::internal::CaptureStderr();
  close_quietly([] { fail_fmt("disk {} is gone", 2); });
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("disk 2 is gone"));
}

TEST(Sha256, MatchesThePublishedExamples) {
  EXPECT_EQ(sha256(""), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

}  // namespace
}  // namespace coppice::test
