#pragma once

#include <map>
#include <string>

// Unicode can write é as one code point or as two, and macOS's file names have the second form.
namespace coppice::data {

// In the first form, NFC. Bytes that are not UTF-8 stay as they are.
std::string composed(const std::string& text);

// Names keep the form in which they were first met, since their order and checksums depend on it.
class Spellings {
 public:
  const std::string& of(const std::string& name) {
    return first_.try_emplace(composed(name), name).first->second;
  }

 private:
  std::map<std::string, std::string> first_;
};

}  // namespace coppice::data
