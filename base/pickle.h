#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/file.h"

namespace coppice {

// One of a pickle's values. Values may share others and form cycles, so walk only a known depth.
struct PickleValue {
  enum class Kind {
    kNone,
    kInt,           // `integer`. Also a bool.
    kLongInt,       // Wider than 64 bits. `text` has its bytes, the lowest first.
    kFloat,         // `real`
    kString,        // `text`. Also bytes and a bytearray.
    kList,          // `items`. Also a tuple and a set.
    kDict,          // `entries`
    kGlobal,        // `text` is its module and name: "collections.OrderedDict".
    kObject,        // What Python would get from `callable(*arguments)`. Nothing is called.
    kPersistentId,  // `arguments` is the id.
  };

  // The value of a string key among `entries`, or null.
  const PickleValue* find(std::string_view key) const;
  // The name of the global that makes this object. Empty for any other value.
  std::string_view maker() const;

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  double real = 0;
  std::string text;
  // An object has these too, if it derives from a list or a dict.
  std::vector<const PickleValue*> items;
  std::vector<std::pair<const PickleValue*, const PickleValue*>> entries;
  // An object always has the first two, and `arguments` is a kList.
  const PickleValue* callable = nullptr;
  const PickleValue* arguments = nullptr;
  const PickleValue* state = nullptr;  // What its __setstate__ would be given.
};

// A Python pickle of protocol 2 to 5, read as data. It owns its values.
class Pickle {
 public:
  static constexpr int64_t kMaxValues = int64_t{1} << 20;
  static constexpr int64_t kMaxInstructions = int64_t{1} << 23;
  static constexpr int64_t kMaxStringBytes = int64_t{1} << 30;  // Of all strings together.
  static constexpr int64_t kMaxNesting = 1000;

  // Reads the one that starts at `offset`. Throws an InputError that starts with `name` if it is
  // damaged or past a limit.
  Pickle(const ByteSource& bytes, const std::string& name, int64_t offset = 0);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }
  const std::deque<PickleValue>& values() const { return values_; }
  // The offset just after it.
  int64_t end() const { return end_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
  int64_t end_;
};

// Whether `start`, a file's first bytes, announces a protocol that Pickle reads.
bool is_pickle(std::string_view start);

}  // namespace coppice
