#pragma once

#include <functional>
#include <string>
#include <vector>

// The one place that includes CLI11, which is slow to compile.
namespace coppice::app {

struct Flag {
  enum class Values { kNone, kOne, kMany };

  std::string name;  // With its dashes.
  Values values;
  // Called each time that the flag is met, in order. A value that is missing gives no words.
  std::function<void(const std::vector<std::string>& words)> take;
  // For the help, which leaves out a flag with no heading.
  std::string heading = {};
  std::string value_name = {};
  std::string help = {};
};

enum class Operands { kAnywhere, kEndTheFlags };

// Reads --name VALUE and --name=VALUE, where underscores count as dashes, and returns the words
// that belong to no flag. `refuse_unknown` gets a flag that is not among `flags`, and must throw.
std::vector<std::string> parse_flags(const std::vector<Flag>& flags,
                                     const std::vector<std::string>& words, Operands operands,
                                     const std::function<void(const std::string&)>& refuse_unknown);

// The flags under their headings.
std::string help_of(const std::vector<Flag>& flags);

}  // namespace coppice::app
