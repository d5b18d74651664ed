#include <filesystem>

#include "apps/monitor/tensorboard.h"
#include "base/file.h"
#include "base/text.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

using namespace std::string_literals;
using test::HasSubstr;

class Events : public ::testing::Test {
 protected:
  std::string file(int number) const {
    return read_file(fmt::format("{}/events.out.tfevents.000000000{}.coppice", folder_, number),
                     1 << 20);
  }

  std::string folder_ = test::fresh_folder() + "/tensorboard";
};

// The bytes are those of TensorBoard's own RecordWriter and Event, for the same content. The wall
// time, which comes between the two parts, and the checksum that covers it are left out.
TEST_F(Events, AreEncodedAsTensorBoardEncodesThem) {
  EventFiles(folder_).add(300, {{"a/b", 0.5}});
  EXPECT_THAT(file(0), HasSubstr("\x1a\x00\x00\x00\x00\x00\x00\x00\x12\x9b\xd8\x2d\x09"s));
  EXPECT_THAT(file(0),
              HasSubstr("\x10\xac\x02\x2a\x0c\x0a\x0a\x0a\x03\x61\x2f\x62\x15\x00\x00\x00\x3f"s));
  EXPECT_THAT(file(0).substr(0, 40), HasSubstr("brain.Event:2"));
}

TEST_F(Events, AfterACheckpointAreDroppedByEachResume) {
  EventFiles first(folder_);
  first.add(1, {{"kept", 1}});
  const int64_t checkpoint = first.bytes();
  const std::string before = file(0);
  first.add(2, {{"lost", 1}});

  for (const char* tag : {"lost again", "final"}) {
    EventFiles resumed(folder_);
    resumed.roll_back(checkpoint, 1);
    resumed.add(2, {{tag, 1}});
  }
  EXPECT_EQ(file(0), before);
  EXPECT_EQ(file(1), "");
  EXPECT_THAT(file(2), HasSubstr("final"));
  EXPECT_THAT(file(2), HasSubstr("\x10\x02\x3a\x02\x08\x01"s));  // A start at step 2.
}

TEST_F(Events, GoOnAfterTheFolderIsDeleted) {
  EventFiles events(folder_);
  events.add(1, {{"old", 1}});
  std::filesystem::remove_all(folder_);
  events.add(2, {{"new", 1}});
  EXPECT_THAT(file(0), test::AllOf(HasSubstr("brain.Event:2"), HasSubstr("new")));
}

}  // namespace
}  // namespace coppice::app
