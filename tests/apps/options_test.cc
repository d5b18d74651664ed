#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "apps/cli/command_line.h"
#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/cli/recipe.h"
#include "apps/cli/settings.h"
#include "apps/job/read_options.h"
#include "base/descriptor.h"
#include "base/file.h"
#include "base/strings.h"
#include "tests/support/support.h"

namespace coppice::app {
namespace {

using test::AllOf;
using test::ElementsAre;
using test::HasSubstr;

Options options_of(const std::string& flags, const Extensions& extensions = {}) {
  return read_options(Command::kPrune, parse_command_line(Command::kPrune, split(flags, ' ')),
                      extensions);
}

std::string recipe_flag(const std::string& content) {
  const std::string path = test::fresh_folder() + "/recipe.toml";
  replace_file(path, content);
  return "--recipe " + path;
}

std::string refusal_of(const std::string& flags) {
  return test::input_error_of([&] { options_of(flags); });
}

TEST(Flags, TakeTheUsualSpellings) {
  const Options options =
      options_of("--lr=1e-2 --weight_decay 0 --mean -0.5 0.25 --std 1,2 --nesterov --no-capture");
  EXPECT_EQ(options.lr, 0.01);
  EXPECT_EQ(options.weight_decay, 0);
  EXPECT_THAT(options.mean, ElementsAre(-0.5, 0.25));
  EXPECT_THAT(options.std, ElementsAre(1, 2));
  EXPECT_TRUE(options.nesterov);
  EXPECT_FALSE(options.capture);
  EXPECT_EQ(options_of("--exclude [cf]*[1c] --exclude=[a]").exclude, "[cf]*[1c],[a]");
}

TEST(Flags, TheLearningRateDefaultsByOptimizer) {
  EXPECT_EQ(options_of("--optimizer sgd").lr, 0.1);
  EXPECT_EQ(options_of("--optimizer adam").lr, 0.001);
}

TEST(Flags, RefuseWhatTheyCannotRead) {
  EXPECT_THAT(refusal_of("--epochs 2.5"), HasSubstr("--epochs: '2.5' is not a whole number"));
  EXPECT_THAT(refusal_of("--epochs 99999999999999999999"), HasSubstr("out of range"));
  EXPECT_THAT(refusal_of("--lr nan"), HasSubstr("out of range"));
  EXPECT_THAT(refusal_of("--lr --epochs 2"), HasSubstr("--lr: needs a value"));
  EXPECT_THAT(refusal_of("--out="), HasSubstr("--out: the value is empty"));
  EXPECT_THAT(refusal_of("--precision fp16"), HasSubstr("fp32|bf16"));
  EXPECT_THAT(refusal_of("--learning-rate 1"), HasSubstr("Did you mean --lr?"));
  EXPECT_THAT(refusal_of("--lr 1 2"), HasSubstr("'2' follows no flag"));
  EXPECT_THAT(refusal_of("--batch-size 8 --batch-size-per-rank 4"), HasSubstr("Keep one"));
}

TEST(Flags, AreSuggestedOnlyIfOneIsClose) {
  EXPECT_THAT(refusal_of("--gpus 2"), HasSubstr("Did you mean --devices?"));
  EXPECT_THAT(refusal_of("--BATCH-SIZE 2"), HasSubstr("Did you mean --batch-size?"));
  EXPECT_THAT(refusal_of("--arch x"), HasSubstr("no such flag. --help lists them."));
  EXPECT_EQ(suggest("vgg16", {"resnet18", "vit_b_16"}), "");
}

TEST(Recipe, OfAThousandLevelsIsReadBack) {
  const Options options = options_of("--sparsity 0.9 --levels 1000");
  EXPECT_EQ(options_of(recipe_flag(recipe_text(options))).sparsities, options.sparsities);
  std::string deep_key = "\"=\"";
  while (deep_key.size() < 9000) deep_key += ".a";
  EXPECT_THAT(refusal_of(recipe_flag(deep_key + " = 1")), HasSubstr("over 8.0 KiB"));
}

TEST(Console, ShowsASlowRate) { EXPECT_EQ(rate_text(0.3, "images"), "0.30 images/s"); }

TEST(Recipe, OverridesAnAppsDefaultsAndYieldsToFlags) {
  const Options options = options_of("--lr 0.3 " + recipe_flag("lr = 0.2\nepochs = 7\nsteps = 1\n"),
                                     {.defaults = {"--lr=0.1", "--epochs=1", "--seed=9"}});
  EXPECT_EQ(options.lr, 0.3);
  EXPECT_EQ(options.epochs, 7);
  EXPECT_EQ(options.seed, 9);
}

TEST(Recipe, EitherBatchSizeFlagOverridesTheOtherKey) {
  EXPECT_EQ(
      options_of(recipe_flag("batch-size = 8") + " --ranks 3 --batch-size-per-rank 4").batch_size,
      12);
  EXPECT_EQ(options_of(recipe_flag("batch-size-per-rank = 8") + " --batch-size 4").batch_size, 4);
}

TEST(Recipe, EitherRewindFlagOverridesTheOtherKey) {
  EXPECT_FALSE(options_of(recipe_flag("rewind-step = 8") + " --rewind-epoch 1").rewind_step);
  EXPECT_FALSE(options_of(recipe_flag("rewind-epoch = 1") + " --rewind-step 8").rewind_epoch);
  EXPECT_THAT(refusal_of("--rewind-step 8 --rewind-epoch 1"), HasSubstr("Keep one"));
}

TEST(Help, OffersExportDataOnlyForAnAppsOwnTask) {
  Options options;
  options.command = Command::kExport;
  EXPECT_THAT(command_help("app", options, {}), ::testing::Not(HasSubstr("--data")));
  options.has_own_task = true;
  EXPECT_THAT(command_help("app", options, {}), HasSubstr("--data PATH"));
}

TEST(Recipe, KeepsAwkwardTextAndExactNumbers) {
  Options options = options_of("--lr 0.30000000000000004 --seed 8999999999999999999 --mean 1e-7");
  options.data = "a \"b\" \\ é\n# c";
  const Options back = options_of(recipe_flag(recipe_text(options)));
  EXPECT_EQ(back.data, options.data);
  EXPECT_EQ(back.lr, 0.1 + 0.2);
  EXPECT_EQ(back.seed, 8999999999999999999);
  EXPECT_THAT(back.mean, ElementsAre(1e-7));
}

TEST(Recipe, IsUtf8WithAnyLineEnds) {
  using namespace std::string_literals;
  for (const std::string& saved : {"\xef\xbb\xbflr=2\r\n"s, "# café\rlr=2\r"s}) {
    EXPECT_EQ(options_of(recipe_flag(saved)).lr, 2);
  }
  EXPECT_THAT(refusal_of(recipe_flag("lr=2\r\n# caf\xe9\r\n")), HasSubstr(":2: is not UTF-8"));
  for (const std::string& utf16 : {"\xff\xfel\0r\0=\0002\0"s, "l\0r\0=\0002\0"s}) {
    EXPECT_THAT(refusal_of(recipe_flag(utf16)), HasSubstr(":1: is not UTF-8"));
  }
}

TEST(Recipe, RefusalsGiveTheLine) {
  EXPECT_THAT(refusal_of(recipe_flag("# To do\n")), HasSubstr("recipe.toml: is empty"));
  EXPECT_THAT(refusal_of(recipe_flag("\nlr: 1")), HasSubstr("recipe.toml:2: "));
  EXPECT_THAT(refusal_of(recipe_flag("lr = [1, 2]")), HasSubstr(":1: lr: takes one value"));
  EXPECT_THAT(refusal_of(recipe_flag("[train]\nlr = 1")), HasSubstr("no sections"));
  EXPECT_THAT(refusal_of(recipe_flag("format = 2\nnew = 1")), HasSubstr("newer Coppice"));
  EXPECT_THAT(refusal_of(recipe_flag(std::string(9000, 'a'))), HasSubstr("over 8.0 KiB"));
}

TEST(Console, DrawsABarOnATerminalAndErasesItForALine) {
  const Descriptor screen(posix_openpt(O_RDWR | O_NOCTTY));
  if (!screen.is_open() || unlockpt(screen.get()) != 0) GTEST_SKIP() << "no pseudo-terminals here";
  const Descriptor terminal(open(ptsname(screen.get()), O_WRONLY | O_NOCTTY));
  if (!terminal.is_open()) GTEST_SKIP() << "no pseudo-terminals here";
  setenv("TERM", "xterm", 1);
  Console console(terminal.get());
  std::this_thread::sleep_for(std::chrono::milliseconds(110));  // It redraws ten times a second.
  console.show({.label = "epoch 1", .done = 3000, .total = 6000, .samples_per_second = 40});
  console.print("done");
  std::string shown;
  char letter = 0;
  while (letter != '\n' && read(screen.get(), &letter, 1) == 1) shown += letter;
  EXPECT_THAT(shown, AllOf(HasSubstr("\repoch 1 [=====     ] 50%  40 images/s  1:15 left"),
                           HasSubstr("\r\x1b[Kdone")));
}

}  // namespace
}  // namespace coppice::app
