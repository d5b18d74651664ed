#include "base/pickle.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <map>

#include "base/text.h"

namespace coppice {
namespace {

using Kind = PickleValue::Kind;

// The stack machine that Python's pickletools.py describes. It does not recurse, and a value that
// is used again is never copied.
class Machine {
 public:
  Machine(const ByteSource& bytes, const std::string& name, int64_t offset,
          std::deque<PickleValue>& values)
      : bytes_(bytes), name_(name), at_(offset), values_(values) {}

  const PickleValue* run() {
    if (!is_pickle(take(2))) refuse_fmt("{}: it is not a pickle of protocol 2 to 5.", name_);
    for (int64_t count = 1;; ++count) {
      limit(count, Pickle::kMaxInstructions, "instructions");
      const char code = take(1)[0];
      if (code == '.') return pop();
      execute(code);
    }
  }

  int64_t offset() const { return at_; }

 private:
  [[noreturn]] void damaged(std::string_view cause) const {
    refuse_fmt("{}: its pickle is damaged at byte {}: {}. Copy or save the file again.", name_, at_,
               cause);
  }

  void limit(uint64_t count, int64_t most, std::string_view what) const {
    if (count <= static_cast<uint64_t>(most)) return;
    refuse_fmt("{}: its pickle has more than {} {}, which is the limit.", name_, with_commas(most),
               what);
  }

  std::string take(int64_t count) {
    constexpr int64_t kBufferBytes = 1 << 16;
    if (count > bytes_.size() - at_) damaged("it is cut short");
    at_ += count;
    if (count > kBufferBytes) return bytes_.read(at_ - count, count);
    if (at_ > buffer_at_ + std::ssize(buffer_)) {
      buffer_at_ = at_ - count;
      buffer_ = bytes_.read(buffer_at_, kBufferBytes);
    }
    return buffer_.substr(at_ - count - buffer_at_, count);
  }

  static uint64_t little_endian(std::string_view bytes) {
    uint64_t value = 0;
    for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
    return value;
  }

  uint64_t take_number(int width) { return little_endian(take(width)); }

  void count_string(uint64_t size) {
    string_bytes_ += std::min<uint64_t>(size, Pickle::kMaxStringBytes + 1);
    limit(string_bytes_, Pickle::kMaxStringBytes, "bytes of strings");
  }

  std::string take_string(int width) {
    const uint64_t size = take_number(width);
    count_string(size);
    return take(static_cast<int64_t>(size));
  }

  std::string take_line() {
    std::string line;
    for (char letter; (letter = take(1)[0]) != '\n';) {
      line += letter;
      if (line.size() > 256) damaged("a name does not end");
    }
    return line;
  }

  void push(PickleValue value) {
    limit(values_.size() + 1, Pickle::kMaxValues, "values");
    stack_.push_back(&values_.emplace_back(std::move(value)));
  }

  PickleValue* top() const {
    if (stack_.size() <= (marks_.empty() ? 0 : marks_.back())) damaged("a value is missing");
    return stack_.back();
  }

  PickleValue* pop() {
    PickleValue* const value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<const PickleValue*> pop(size_t count) {
    std::vector<const PickleValue*> values(count);
    while (count > 0) values[--count] = pop();
    return values;
  }

  std::vector<const PickleValue*> pop_to_mark() {
    if (marks_.empty()) damaged("a mark is missing");
    std::vector<const PickleValue*> values = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return values;
  }

  PickleValue& top_as(Kind kind) const {
    if (top()->kind != kind && top()->kind != Kind::kObject) damaged("a value has the wrong type");
    return *top();
  }

  void append(const std::vector<const PickleValue*>& more) {
    std::vector<const PickleValue*>& items = top_as(Kind::kList).items;
    items.insert(items.end(), more.begin(), more.end());
  }

  void set_items(const std::vector<const PickleValue*>& pairs) {
    if (pairs.size() % 2 != 0) damaged("a key has no value");
    PickleValue& dict = top_as(Kind::kDict);
    for (size_t i = 0; i < pairs.size(); i += 2) dict.entries.emplace_back(pairs[i], pairs[i + 1]);
  }

  void push_int(int64_t value) { push({.kind = Kind::kInt, .integer = value}); }

  void push_signed(const std::string& bytes) {
    if (bytes.size() > 8) return push({.kind = Kind::kLongInt, .text = bytes});
    const char sign = !bytes.empty() && (bytes.back() & 0x80) != 0 ? '\xff' : '\0';
    push_int(static_cast<int64_t>(little_endian(bytes + std::string(8 - bytes.size(), sign))));
  }

  void push_global(const std::string& module, const std::string& name) {
    if (module.size() + name.size() > 512) damaged("a name is too long");
    push({.kind = Kind::kGlobal, .text = module + '.' + name});
  }

  void push_object() {
    const auto call = pop(2);
    if (call[1]->kind != Kind::kList) damaged("a call has no arguments");
    const PickleValue object{.kind = Kind::kObject, .callable = call[0], .arguments = call[1]};
    if (object.maker() != "_codecs.encode" || call[1]->items.empty()) return push(object);

    // Protocol 2 has no bytes, so Python 3 writes each as the character of that number, in UTF-8.
    const std::string& text = call[1]->items[0]->text;
    count_string(text.size());
    std::string bytes;
    for (size_t i = 0; i < text.size(); ++i) {
      const int first = static_cast<uint8_t>(text[i]);
      const bool is_pair = first >= 0x80 && i + 1 < text.size();
      bytes += static_cast<char>(is_pair ? first << 6 | (text[++i] & 0x3f) : first);
    }
    push({.kind = Kind::kString, .text = std::move(bytes)});
  }

  void remember(uint64_t index) {
    limit(index, Pickle::kMaxValues, "values");
    memo_[index] = top();
  }

  void recall(uint64_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) damaged("it uses a value that it has not given");
    stack_.push_back(found->second);
  }

  void execute(char code) {
    switch (code) {
      case '\x95':  // FRAME
        take(8);
        return;
      case '(':  // MARK
        marks_.push_back(stack_.size());
        return limit(marks_.size(), Pickle::kMaxNesting, "levels of nesting");
      case '0':  // POP
        pop();
        return;
      case '1':  // POP_MARK
        pop_to_mark();
        return;
      case 'q':  // BINPUT
      case 'r':  // LONG_BINPUT
        return remember(take_number(code == 'q' ? 1 : 4));
      case '\x94':  // MEMOIZE
        return remember(memo_.size());
      case 'h':  // BINGET
      case 'j':  // LONG_BINGET
        return recall(take_number(code == 'h' ? 1 : 4));

      case 'N':  // NONE
        return push({});
      case '\x88':  // NEWTRUE
      case '\x89':  // NEWFALSE
        return push_int(code == '\x88' ? 1 : 0);
      case 'K':  // BININT1
      case 'M':  // BININT2
        return push_int(static_cast<int64_t>(take_number(code == 'K' ? 1 : 2)));
      case 'J':  // BININT
        return push_signed(take(4));
      case '\x8a':  // LONG1
      case '\x8b':  // LONG4
        return push_signed(take_string(code == '\x8a' ? 1 : 4));
      case 'I': {  // INT, with which Python 2 writes one of 64 bits
        const std::string line = take_line();
        int64_t value = 0;
        if (std::from_chars(line.data(), line.data() + line.size(), value).ec != std::errc()) {
          damaged("a number is not one");
        }
        return push_int(value);
      }
      case 'G': {  // BINFLOAT
        std::string bytes = take(8);
        std::ranges::reverse(bytes);
        return push({.kind = Kind::kFloat, .real = std::bit_cast<double>(little_endian(bytes))});
      }
      case 'U':     // SHORT_BINSTRING
      case 'C':     // SHORT_BINBYTES
      case '\x8c':  // SHORT_BINUNICODE
        return push({.kind = Kind::kString, .text = take_string(1)});
      case 'T':  // BINSTRING
      case 'B':  // BINBYTES
      case 'X':  // BINUNICODE
        return push({.kind = Kind::kString, .text = take_string(4)});
      case '\x8d':  // BINUNICODE8
      case '\x8e':  // BINBYTES8
      case '\x96':  // BYTEARRAY8
        return push({.kind = Kind::kString, .text = take_string(8)});

      case ']':     // EMPTY_LIST
      case ')':     // EMPTY_TUPLE
      case '\x8f':  // EMPTY_SET
        return push({.kind = Kind::kList});
      case '\x85':  // TUPLE1
      case '\x86':  // TUPLE2
      case '\x87':  // TUPLE3
        return push({.kind = Kind::kList, .items = pop(code - '\x84')});
      case 't':     // TUPLE
      case '\x91':  // FROZENSET
        return push({.kind = Kind::kList, .items = pop_to_mark()});
      case 'a':  // APPEND
        return append(pop(1));
      case 'e':     // APPENDS
      case '\x90':  // ADDITEMS
        return append(pop_to_mark());
      case '}':  // EMPTY_DICT
        return push({.kind = Kind::kDict});
      case 's':  // SETITEM
        return set_items(pop(2));
      case 'u':  // SETITEMS
        return set_items(pop_to_mark());

      case 'c': {  // GLOBAL
        const std::string module = take_line();
        return push_global(module, take_line());
      }
      case '\x93': {  // STACK_GLOBAL
        const auto names = pop(2);
        return push_global(names[0]->text, names[1]->text);
      }
      case '\x92':  // NEWOBJ_EX, whose keyword arguments are dropped
        pop();
        [[fallthrough]];
      case '\x81':  // NEWOBJ
      case 'R':     // REDUCE
        return push_object();
      case 'o': {  // OBJ, for Python 2's old classes
        auto call = pop_to_mark();
        if (call.empty()) damaged("an object has no class");
        push({.kind = Kind::kList, .items = {call.begin() + 1, call.end()}});
        return push({.kind = Kind::kObject, .callable = call[0], .arguments = pop()});
      }
      case 'b': {  // BUILD
        const PickleValue* const state = pop();
        top_as(Kind::kObject).state = state;
        return;
      }
      case 'Q':  // BINPERSID
        return push({.kind = Kind::kPersistentId, .arguments = pop()});
      default:
        damaged(fmt::format("0x{:02x} is not a known instruction", static_cast<uint8_t>(code)));
    }
  }

  const ByteSource& bytes_;
  const std::string& name_;
  int64_t at_;
  std::deque<PickleValue>& values_;
  std::string buffer_;
  int64_t buffer_at_ = 0;
  uint64_t string_bytes_ = 0;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleValue*> memo_;
};

}  // namespace

const PickleValue* PickleValue::find(std::string_view key) const {
  // Of equal keys, Python keeps the last.
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (entry->first->kind == Kind::kString && entry->first->text == key) return entry->second;
  }
  return nullptr;
}

std::string_view PickleValue::maker() const {
  if (kind != Kind::kObject || callable->kind != Kind::kGlobal) return {};
  return callable->text;
}

Pickle::Pickle(const ByteSource& bytes, const std::string& name, int64_t offset) {
  Machine machine(bytes, name, offset, values_);
  root_ = machine.run();
  end_ = machine.offset();
}

bool is_pickle(std::string_view start) {
  return start.size() >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

}  // namespace coppice
