#include <filesystem>
#include <regex>
#include <set>

#include "base/file.h"
#include "base/strings.h"
#include "tests/support/support.h"

namespace coppice::test {
namespace {

std::string text_of(const std::string& path) { return read_file(path, 1 << 20); }

TEST(PublicApi, IsSixMarkedHeadersThatTheManualAndTheListOfNamesCover) {
  std::set<std::string> headers;
  for (const auto& entry : std::filesystem::directory_iterator("coppice")) {
    const std::string header = entry.path();
    headers.insert(entry.path().stem());
    EXPECT_THAT(text_of(header), HasSubstr("\n// Public. "));
    EXPECT_THAT(text_of("docs/library.md"), HasSubstr("| `" + header + "` |"));
    EXPECT_THAT(text_of("tests/api/public_names.cc"), HasSubstr("#include \"" + header));
  }
  EXPECT_THAT(headers, ElementsAre("app", "autograd", "data", "dist", "nn", "tensor"));
}

TEST(PublicApi, HasEveryNameThatTheTableOffersForPyTorchs) {
  const std::string page = text_of("docs/library.md");
  const std::string listed = text_of("tests/api/public_names.cc");
  const size_t start = page.find("| PyTorch | Coppice |");
  // The name that a piece of code starts with, unless that is some object's method.
  const std::regex leading_name("[ \\[]`((?:(?:nn|data|dist)::)?\\w+)[`(:]");
  int names = 0;
  for (const std::string& row : split(page.substr(start, page.find("\n\n", start) - start), '\n')) {
    const std::string ours = split(row, '|').at(2);
    for (std::sregex_iterator match(ours.begin(), ours.end(), leading_name), end; match != end;
         ++match, ++names) {
      const std::string line = "using coppice::" + match->str(1) + ';';
      EXPECT_NE(listed.find(line), std::string::npos) << line;
    }
  }
  EXPECT_GT(names, 50);
}

}  // namespace
}  // namespace coppice::test
