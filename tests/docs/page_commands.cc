#include "tests/docs/page_commands.h"

#include <regex>

#include "base/file.h"
#include "base/strings.h"

namespace coppice::test {

std::vector<std::string> commands_in(const std::string& page) {
  const std::string text =
      std::regex_replace(read_file(page, 1 << 20), std::regex(" *\\\\\n +"), " ");
  const std::regex in_block("(?:(?:^|[ /])coppice|//apps:coppice --) ([a-z-][^#]*?) *(#.*)?$");
  // One that has no flag is only being named, and capitals or dots leave something out.
  const std::regex in_text("`coppice ([a-z ]+ --[a-z0-9 ,./-]*[a-z0-9])`");
  std::vector<std::string> commands;
  bool is_fenced = false;
  for (const std::string& line : split(text, '\n')) {
    if (line.starts_with("```")) is_fenced = !is_fenced;
    const std::regex& pattern = is_fenced || line.starts_with("    ") ? in_block : in_text;
    for (std::sregex_iterator match(line.begin(), line.end(), pattern), end; match != end;
         ++match) {
      commands.push_back(match->str(1));
    }
  }
  return commands;
}

}  // namespace coppice::test
