#include <filesystem>

#include "apps/cli/command_line.h"
#include "apps/cli/launch_flags.h"
#include "apps/cli/options.h"
#include "apps/cli/recipe.h"
#include "apps/cli/settings.h"
#include "apps/job/shared_options.h"
#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "tests/docs/page_commands.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

constexpr const char* kAccepted = "(no error)";

// All that can be checked of a command without its files and its machine.
std::string refusal_of(const std::string& arguments) {
  return test::input_error_of([&] {
    std::vector<std::string> words = split(arguments, ' ');
    std::erase(words, "");
    if (words[0] == "--version" || words[0] == "--help") return;
    Options options;
    options.command = take_command(words);
    if (options.command == Command::kLaunch) return static_cast<void>(parse_launch_flags(words));
    const std::vector<Setting> settings = parse_command_line(options.command, words).settings;
    find_setting(settings, "methods") != nullptr ? apply_shared_settings(settings, options)
                                                 : apply_settings(settings, options);
    if (!options.recipe.empty() && !options.recipe.ends_with(".toml")) {
      apply_settings(read_recipe(options.recipe, options.command), options);
    }
  });
}

TEST(Docs, TheCheckOfCommandsSeesEachKindOfMistake) {
  for (const char* wrong : {"prun", "prune --level 3", "prune --rate 20", "train --levels 2",
                            "prune --recipe lotery", "launch --nprocs 2 -- true"}) {
    EXPECT_NE(refusal_of(wrong), kAccepted) << wrong;
  }
}

TEST(Docs, EveryCommandInTheManualParses) {
  std::vector<std::string> pages = {"README.md"};
  for (const auto& entry : std::filesystem::recursive_directory_iterator("docs")) {
    if (entry.path().extension() == ".md") pages.push_back(entry.path());
  }
  int count = 0;
  for (const std::string& page : pages) {
    for (const std::string& command : test::commands_in(page)) {
      EXPECT_EQ(refusal_of(command), kAccepted) << page << ": " << command;
      ++count;
    }
  }
  EXPECT_GT(count, 40);
}

TEST(Docs, EveryExampleInTheHelpParses) {
  for (const CommandSpec& spec : all_commands()) {
    EXPECT_EQ(refusal_of(fmt::format("{} {}", spec.name, spec.example)), kAccepted) << spec.name;
  }
}

TEST(Docs, TheSampleRecipeIsRead) {
  const std::string page = read_file("docs/commands.md", 1 << 20);
  const size_t start = page.find('\n', page.find("```toml"));
  const std::string file = test::fresh_folder() + "/sample.toml";
  replace_file(file, page.substr(start, page.find("```", start) - start));
  Options options;
  apply_settings(read_recipe(file, Command::kPrune), options);
  EXPECT_EQ(options.levels, 12);
}

}  // namespace
}  // namespace coppice::app
