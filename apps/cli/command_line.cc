#include "apps/cli/command_line.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "apps/cli/option_table.h"
#include "apps/cli/parser.h"
#include "apps/cli/recipe.h"
#include "apps/cli/torchvision_flags.h"
#include "base/strings.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr auto kCommands = std::to_array<CommandSpec>({
    {Command::kPrune, "prune", "[FLAGS]", "Train, prune the smallest weights, rewind, and repeat",
     "--levels 10 --ranks 4 --out runs/sweep"},
    {Command::kTrain, "train", "[FLAGS]", "Train one dense model",
     "--data /usr/share/datasets/fashion-mnist"},
    {Command::kEval, "eval", "--weights FILE [FLAGS]", "Give the loss and metrics of saved weights",
     "--weights runs/sweep/levels/05/model.safetensors"},
    {Command::kPredict, "predict", "IMAGES... --weights FILE [FLAGS]",
     "Name the class of each image, in files or folders",
     "cat.jpg more-photos --weights runs/sweep/levels/05"},
    {Command::kReport, "report", "FOLDER... [FLAGS]",
     "Write a page of plots on the runs in one FOLDER or several",
     "runs/magnitude runs/snip --page methods.html"},
    {Command::kExport, "export", "SRC DST [FLAGS]",
     "Write the run, level or weights SRC as DST.onnx, DST.pth or DST.safetensors",
     "runs/sweep/levels/05 small.onnx"},
    {Command::kReproduce, "reproduce", "FOLDER [FLAGS]",
     "Run what a FOLDER records again, and compare the bits", "runs/sweep"},
    {Command::kBenchStep, "bench step", "[FLAGS]", "Time a training step on random images",
     "--model resnet50 --image-size 224 --batch-size 16"},
    {Command::kBenchAllreduce, "bench allreduce", "[FLAGS]",
     "Time all-reduces from 4 KiB to 256 MiB", "--ranks 4 --link 1gbit,200us --sizes 4096 1048576"},
    {Command::kBenchLoader, "bench loader", "[FLAGS]", "Time the training loader alone",
     "--data imagenet --workers 8"},
    {Command::kPack, "pack", "SRC DST [FLAGS]",
     "Write the data set SRC as DST, one file that loads faster", "imagenet imagenet.pack"},
    {Command::kDoctor, "doctor", "[FLAGS]",
     "Check this machine, its kernels, collectives and training", "--ranks 4 --transport tcp"},
    {Command::kStatus, "status", "FOLDER", "Say how a run is getting on, or why it ended",
     "runs/sweep"},
    {Command::kLaunch, "launch", "[FLAGS] [--] PROGRAM [ARGUMENTS]",
     "Start any program as the ranks of a job, as torchrun does",
     "--nproc-per-node 4 -- ./my_program --epochs 10"},
});

bool is_padded_with_zeros(const std::string& item) {
  return item.size() > 1 && item[0] == '0' &&
         std::isdigit(static_cast<unsigned char>(item[1])) != 0;
}

std::vector<std::string> split_at_commas(const Setting& setting) {
  std::vector<std::string> items;
  for (const std::string& word : setting.words) {
    const std::vector<std::string> parts = split(word, ',');
    if (!is_padded_with_zeros(parts[0]) && std::ranges::any_of(parts, is_padded_with_zeros)) {
      refuse_fmt(
          "{}: '{}' looks like one number, but a comma separates two. Write numbers such as 0.01 "
          "and 1000.",
          setting.where, word);
    }
    std::ranges::copy_if(parts, std::back_inserter(items),
                         [](auto& item) { return !item.empty(); });
  }
  return items;
}

Flag::Values values_of(const OptionSpec& option) {
  if (option.field.kind == Field::Kind::kSwitch)
    return option.name == "resume" ? Flag::Values::kOne : Flag::Values::kNone;
  return option.field.kind == Field::Kind::kList || option.is_list_of_names() ? Flag::Values::kMany
                                                                              : Flag::Values::kOne;
}

void add_setting(Setting setting, CommandLine& line) {
  const OptionSpec& option = *setting.option;
  std::vector<std::string>& words = setting.words;
  if (option.field.kind == Field::Kind::kList) words = split_at_commas(setting);
  if (option.field.kind == Field::Kind::kSwitch && words.empty()) words = {"true"};
  if (option.name == "resume" && words[0] != "true" && words[0] != "false") {
    // Job scripts pass an empty variable for a first run.
    line.resumed_path = std::exchange(words[0], words[0].empty() ? "false" : "true");
  }
  const auto earlier = std::ranges::find(line.settings, &option, &Setting::option);
  if (earlier == line.settings.end() || !option.is_list_of_names())
    return line.settings.push_back(std::move(setting));
  earlier->words.insert(earlier->words.end(), words.begin(), words.end());  // Names add up.
}

// Each adds to `line` when it is met.
std::vector<Flag> flags_of(Command command, CommandLine& line) {
  std::vector<Flag> flags;
  const auto declare = [&](const std::string& name, Flag::Values values, const auto& take) {
    flags.push_back({name, values, [&line, name, take](const std::vector<std::string>& words) {
                       line.typed.push_back(name);
                       take(name, words);
                     }});
  };
  for (const OptionSpec& option : all_options()) {
    if (!option.applies_to(command == Command::kReproduce ? Command::kPrune : command)) continue;
    const auto take = [&](const std::string& name, const std::vector<std::string>& words) {
      add_setting({&option, words, name}, line);
    };
    declare(fmt::format("--{}", option.name), values_of(option), take);
    if (const std::string_view theirs = torchvision_name_for(option.name); !theirs.empty()) {
      declare(std::string(theirs), values_of(option), take);
    }
    if (option.field.kind != Field::Kind::kSwitch) continue;
    declare(fmt::format("--no-{}", option.name), Flag::Values::kNone,
            [take](const std::string& name, std::vector<std::string> words) {
              words.emplace_back("false");
              take(name, words);
            });
  }
  for (const ForeignFlag& foreign : foreign_flags()) {
    declare(std::string(foreign.flag),
            foreign.takes_value ? Flag::Values::kOne : Flag::Values::kNone,
            [&line, foreign, command](const std::string&, const std::vector<std::string>& words) {
              for (Setting& setting :
                   parse_command_line(command, foreign.translate(join(words, ""))).settings)
                add_setting(std::move(setting), line);
            });
  }
  return flags;
}

[[noreturn]] void refuse_flag(Command command, const std::string& flag) {
  const std::string name = flag.substr(
      flag.starts_with("--no-") ? 5 : std::min(flag.find_first_not_of('-'), flag.size()));
  if (find_option(name) != nullptr && !find_option(name)->applies_to(command)) {
    refuse_fmt("{}: is not a flag of '{}'. Leave it out; --help lists those that are.", flag,
               spec_of(command).name);
  }
  refuse_fmt("{}: no such flag.{}", flag, suggest_option(name, command, "--"));
}

Flag help_entry(const OptionSpec& option, const Options& defaults, std::string_view heading) {
  std::string help(option.help);
  if (option.name == "data" && defaults.has_own_task) help = "What the app reads its samples from";
  const OptionValue value = option.get(defaults);
  if (value != OptionValue() && option.field.kind != Field::Kind::kSwitch)
    help =
        fmt::format("{} (default: {})", help.substr(0, help.find(" (default")), value_text(value));
  return {fmt::format("--{}", option.name),
          values_of(option),
          {},
          std::string(heading),
          std::string(option.value_name()),
          help};
}

}  // namespace

std::span<const CommandSpec> all_commands() { return kCommands; }

const CommandSpec& spec_of(Command command) {
  return *std::ranges::find(kCommands, command, &CommandSpec::command);
}

Command take_command(std::vector<std::string>& words) {
  std::vector<std::string> names;
  for (const CommandSpec& spec : all_commands()) {
    const std::vector<std::string> name = split(spec.name, ' ');
    if (std::ranges::mismatch(name, words).in1 == name.end()) {
      words.erase(words.begin(), words.begin() + std::ssize(name));
      return spec.command;
    }
    names.emplace_back(spec.name);
  }
  refuse_fmt("'{}' is not a command.{}", words[0], suggest(words[0], names));
}

CommandLine parse_command_line(Command command, const std::vector<std::string>& words) {
  CommandLine line;
  line.operands = parse_flags(flags_of(command, line), words, Operands::kAnywhere,
                              [&](const std::string& flag) { refuse_flag(command, flag); });
  count_batch_for_each_rank(command, line.settings);
  if (line.operands.empty() || spec_of(command).has_operands()) return line;
  refuse_fmt(
      "'{}' follows no flag that takes it. Flags are written --name VALUE; --help lists them.",
      line.operands[0]);
}

std::string program_help(const std::string& program, bool has_own_task) {
  std::string text = fmt::format("Usage: {} COMMAND [FLAGS]\n\n", program);
  for (const CommandSpec& command : all_commands()) {
    if (has_own_task && command.is_for_images()) continue;
    text += fmt::format("  {:17}{}\n", command.name, command.summary);
  }
  return fmt::format(
      "{0}\n'{1} COMMAND --help' gives its flags and an example, and '{1} --version' this build.\n",
      text, program);
}

std::string help_heading(const std::string& program, Command command) {
  const CommandSpec& spec = spec_of(command);
  return fmt::format("{0}.\n\nUsage:   {1} {2} {3}\nExample: {1} {2} {4}\n", spec.summary, program,
                     spec.name, spec.usage, spec.example);
}

std::string command_help(const std::string& program, const Options& defaults,
                         const std::vector<std::string>& models) {
  std::vector<Flag> flags;
  for (const bool is_main : {true, false}) {
    for (const OptionSpec& option : all_options()) {
      if (option.is(kMain) != is_main || !option.applies_to(defaults)) continue;
      if (defaults.has_own_task && option.name == "model") continue;
      flags.push_back(help_entry(option, defaults, is_main ? "Main flags" : option.heading));
    }
  }
  std::string text = help_heading(program, defaults.command) + help_of(flags);
  if (defaults.command == Command::kReproduce) {
    text +=
        "\nFlags of 'prune' go to the new run, such as --out, --levels 1, or --data if it has "
        "moved.\n";
  }
  if (!find_option("model")->applies_to(defaults.command) || defaults.has_own_task) return text;
  text += fmt::format("\nModels: {}\n", join(models, ", "));
  if (!find_option("recipe")->applies_to(defaults.command)) return text;
  return fmt::format(
      "{}Recipes: {}\nThe flags of torchvision's train.py work too, such as "
      "--data-path, -b, -j and --amp.\n",
      text, join(shipped_recipe_names(), ", "));
}

}  // namespace coppice::app
