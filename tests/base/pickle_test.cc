#include "base/pickle.h"

#include <gtest/gtest.h>

#include "tests/support/support.h"

namespace coppice {
namespace {

using namespace std::string_literals;
using Kind = PickleValue::Kind;
using test::HasSubstr;

std::string refusal_of(const std::string& bytes) {
  return test::input_error_of([&] { Pickle(bytes, "f"); });
}

std::string repeated(const std::string& part, int64_t times) {
  std::string all;
  while (times-- > 0) all += part;
  return all;
}

// l = [1, -2, 300, 2**40, 2**70, 1.5, None, True]
// pickle.dumps({"l": l, "again": l, "b": b"\x00\xff", "o": OrderedDict(k="é")}, protocol)
const std::string kProtocol2 =
    "\x80\x02}q\x00(X\x01\x00\x00\x00lq\x01]q\x02(K\x01J\xfe\xff\xff\xffM,\x01\x8a\x06\x00\x00\x00"
    "\x00\x00\x01\x8a\t\x00\x00\x00\x00\x00\x00\x00\x00@G?\xf8\x00\x00\x00\x00\x00\x00N\210eX\x05"
    "\x00\x00\000againq\x03h\x02X\x01\x00\x00\000bq\004c_codecs\nencode\nq\x05X\x03\x00\x00\x00\x00"
    "\xc3\xbfq\x06X\x06\x00\x00\x00latin1q\x07\x86q\x08Rq\tX\x01\x00\x00\x00oq\nccollections\n"
    "OrderedDict\nq\x0b)Rq\x0cX\x01\x00\x00\x00kq\rX\x02\x00\x00\x00\xc3\xa9q\x0esu."s;
const std::string kProtocol5 =
    "\x80\x05\x95w\x00\x00\x00\x00\x00\x00\x00}\x94(\x8c\x01l\x94]\x94(K\x01J\xfe\xff\xff\xffM,\x01"
    "\x8a\x06\x00\x00\x00\x00\x00\x01\x8a\t\x00\x00\x00\x00\x00\x00\x00\x00@G?\xf8\x00\x00\x00\x00"
    "\x00\x00N\210e\x8c\005again\x94h\x02\x8c\001b\224C\x02\x00\xff\x94\x8c\x01o\x94\x8c\013collect"
    "ions\x94\x8c\x0bOrderedDict\x94\x93\x94)R\x94\x8c\x01k\x94\x8c\x02\xc3\xa9\x94su."s;

TEST(Pickle, ReadsWhatPythonWrites) {
  for (const std::string& bytes : {kProtocol2, kProtocol5}) {
    const Pickle pickle("ab" + bytes + "more", "f", 2);
    EXPECT_EQ(pickle.end(), 2 + std::ssize(bytes));
    const PickleValue& root = pickle.root();
    const auto& list = root.find("l")->items;
    ASSERT_EQ(list.size(), 8U);
    EXPECT_EQ(list[0]->integer, 1);
    EXPECT_EQ(list[1]->integer, -2);
    EXPECT_EQ(list[2]->integer, 300);
    EXPECT_EQ(list[3]->integer, int64_t{1} << 40);
    EXPECT_EQ(list[4]->kind, Kind::kLongInt);
    EXPECT_EQ(list[5]->real, 1.5);
    EXPECT_EQ(list[6]->kind, Kind::kNone);
    EXPECT_EQ(list[7]->integer, 1);
    EXPECT_EQ(root.find("again"), root.find("l"));
    EXPECT_EQ(root.find("b")->text, "\x00\xff"s);
    EXPECT_EQ(root.find("o")->maker(), "collections.OrderedDict");
    EXPECT_EQ(root.find("o")->find("k")->text, "é");
    EXPECT_EQ(root.find("other"), nullptr);
  }
}

TEST(Pickle, KeepsACallAsData) {
  const Pickle pickle("\x80\002cos\nsystem\nU\x02ls\x85RK\007Qb."s, "f");
  EXPECT_EQ(pickle.root().maker(), "os.system");
  EXPECT_EQ(pickle.root().arguments->items.at(0)->text, "ls");
  EXPECT_EQ(pickle.root().state->kind, Kind::kPersistentId);
  EXPECT_EQ(pickle.root().state->arguments->integer, 7);
}

TEST(Pickle, SharingCyclesAndDepthCostNothingMore) {
  const Pickle cycle("\x80\x02]q\x00h\000a."s, "f");
  EXPECT_EQ(cycle.root().items.at(0), &cycle.root());
  // Each tuple holds the one before twice.
  const Pickle doubling("\x80\x02N" + repeated("q\x01h\x01\x86", 100'000) + ".", "f");
  EXPECT_EQ(doubling.root().items.at(0), doubling.root().items.at(1));
}

TEST(Pickle, RefusesDamageAndWhatIsPastALimit) {
  for (size_t size = 0; size < kProtocol2.size(); ++size) {
    EXPECT_THAT(refusal_of(kProtocol2.substr(0, size)), HasSubstr("cut short"));
  }
  EXPECT_THAT(refusal_of("(dp0\n."), HasSubstr("f: it is not a pickle"));
  EXPECT_THAT(refusal_of("\x80\x02N(."), HasSubstr("a value is missing"));
  EXPECT_THAT(refusal_of("\x80\x02h\x01."), HasSubstr("has not given"));
  EXPECT_THAT(refusal_of("\x80\x02" + repeated("(", 1001)), HasSubstr("1,000 levels of nesting"));
  EXPECT_THAT(refusal_of("\x80\x02" + repeated("N", Pickle::kMaxValues + 1)), HasSubstr("values"));
  EXPECT_THAT(refusal_of("\x80\x04\x8e" + repeated("\xff", 8)), HasSubstr("bytes of strings"));
}

}  // namespace
}  // namespace coppice
