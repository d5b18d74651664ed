#include "apps/cli/recipe.h"

#include <toml++/toml.h>
#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <sstream>

#include "base/strings.h"
#include "base/text.h"
#include "base/text_file.h"

namespace coppice::app {

// Defined by tools/embed_files.sh.
extern "C" {
struct EmbeddedRecipe {
  const char* bytes;
  uint64_t size;
};
extern const EmbeddedRecipe coppice_cifar10_toml;
extern const EmbeddedRecipe coppice_fashion_mnist_toml;
extern const EmbeddedRecipe coppice_imagenet_prune_toml;
extern const EmbeddedRecipe coppice_imagenet_resnet50_toml;
extern const EmbeddedRecipe coppice_lottery_toml;
}

namespace {

// By name. They are in the binary.
std::map<std::string, std::string_view> shipped_recipes() {
  const auto text = [](const EmbeddedRecipe& file) {
    return std::string_view(file.bytes, file.size);
  };
  return {{"cifar10", text(coppice_cifar10_toml)},
          {"fashion-mnist", text(coppice_fashion_mnist_toml)},
          {"imagenet-prune", text(coppice_imagenet_prune_toml)},
          {"imagenet-resnet50", text(coppice_imagenet_resnet50_toml)},
          {"lottery", text(coppice_lottery_toml)}};
}

// This bounds how deep dotted keys can nest, which the parser does not.
constexpr size_t kMaxLineBytes = 8 << 10;

// Such a line has one key, and may be as long as a thousand levels make it.
bool is_plain_list(const std::string& line) {
  const size_t key_end = line.find_first_not_of("abcdefghijklmnopqrstuvwxyz-_ ");
  return key_end != line.npos && line[key_end] == '=' && line.find('{') == line.npos;
}

// TOML is Unicode, and a path need not be. A byte of such a path is written as the private
// character U+F700 + byte, which is 0xEF, and then these two.
std::string escaped_byte(unsigned char byte) {
  return {'\xef', static_cast<char>(0x9c | byte >> 6), static_cast<char>(0x80 | (byte & 0x3f))};
}

std::string with_escaped_bytes(const std::string& text) {
  if (is_utf8(text)) return text;
  std::string escaped;
  for (const unsigned char byte : text) {
    escaped += byte < 0x80 ? std::string(1, static_cast<char>(byte)) : escaped_byte(byte);
  }
  return escaped;
}

std::string with_raw_bytes(const std::string& text) {
  std::string raw;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_escape = text.substr(i, 2) == "\xef\x9e" || text.substr(i, 2) == "\xef\x9f";
    raw += is_escape ? static_cast<char>(text[i + 1] << 6 | (text[i + 2] & 0x3f)) : text[i];
    if (is_escape) i += 2;
  }
  return is_utf8(raw) ? text : raw;
}

// A file comes before a shipped recipe of the same name. A folder does not: data often has one.
std::string text_of(const std::string& path) {
  std::error_code error;
  const bool is_file =
      std::filesystem::exists(path, error) && !std::filesystem::is_directory(path, error);
  if (is_file || path.find('/') != std::string::npos) return read_text_file(path, kMaxRecipeBytes);
  for (const auto& [name, text] : shipped_recipes()) {
    if (path == name || path == name + ".toml") return std::string(text);
  }
  refuse_fmt("{}: is neither a recipe file nor one of the shipped recipes, which are {}.", path,
             join(shipped_recipe_names(), ", "));
}

toml::table parse_table(const std::string& text, const std::string& path) {
  int number = 0;
  for (const std::string& line : split(text, '\n')) {
    ++number;
    if (line.size() <= kMaxLineBytes || is_plain_list(line)) continue;
    refuse_fmt("{}:{}: the line is over {}. Check that this is a recipe.", path, number,
               readable_bytes(kMaxLineBytes));
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    refuse_fmt("{}:{}: {}. A recipe is TOML, with lines such as: lr = 0.1 or model = \"resnet20\"",
               path, error.source().begin.line, error.description());
  }
}

std::string word_of(const toml::node& node, const std::string& where) {
  if (const auto* text = node.as_string()) return with_raw_bytes(text->get());
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* number = node.as_floating_point()) return shortest_decimal(number->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  refuse_fmt("{}: expected a number, a quoted text, true or false", where);
}

std::vector<std::string> words_of(const toml::node& node, const std::string& where) {
  if (!node.is_array()) return {word_of(node, where)};
  std::vector<std::string> words;
  for (const toml::node& item : *node.as_array()) words.push_back(word_of(item, where));
  return words;
}

struct ValueWriter {
  std::string operator()(std::monostate) const { return ""; }
  std::string operator()(bool truth) const { return truth ? "true" : "false"; }
  std::string operator()(int64_t whole) const { return std::to_string(whole); }
  std::string operator()(double number) const { return shortest_decimal(number); }
  std::string operator()(const std::string& text) const {
    std::ostringstream quoted;
    quoted << toml::toml_formatter(toml::value(with_escaped_bytes(text)),
                                   toml::format_flags::allow_unicode_strings);
    return quoted.str();
  }
  std::string operator()(const std::vector<double>& numbers) const {
    std::vector<std::string> items(numbers.size());
    std::ranges::transform(numbers, items.begin(), shortest_decimal);
    return fmt::format("[{}]", join(items, ", "));
  }
};

}  // namespace

std::vector<std::string> shipped_recipe_names() {
  std::vector<std::string> names;
  for (const auto& [name, text] : shipped_recipes()) names.push_back(name);
  return names;
}

std::vector<Setting> read_recipe(const std::string& path, Command command) {
  return parse_recipe(text_of(path), path, command);
}

std::vector<Setting> parse_recipe(const std::string& text, const std::string& path,
                                  Command command) {
  const toml::table table = parse_table(text, path);
  if (table.contains("format") && table["format"].value<int64_t>() != kRecipeFormat) {
    refuse_fmt("{}: its format is not {}, the one that this Coppice reads. Use a newer Coppice.",
               path, kRecipeFormat);
  }
  if (table.empty()) refuse_fmt("{}: is empty. Add lines such as lr = 0.1, or leave it out.", path);
  std::vector<Setting> settings;
  for (const auto& [key, node] : table) {
    const std::string name(key.str());
    const std::string where = fmt::format("{}:{}: {}", path, key.source().begin.line, name);
    if (name == "format") continue;
    if (node.is_table()) {
      refuse_fmt("{}: a recipe has no sections. Put each key at the top.", where);
    }
    const OptionSpec* option = find_option(name);
    if (option == nullptr) {
      refuse_fmt("{}: no such key.{}", where, suggest_option(name, command, ""));
    }
    if (option->is(kNotInRecipe)) {
      refuse_fmt("{}: is no part of a recipe. Give it as the flag --{}.", where, option->name);
    }
    if (option->applies_to(command)) settings.push_back({option, words_of(node, where), where});
  }
  // A run writes every switch. Before there was this one, all weights were bare.
  if (table.contains("weights") && table.contains("time-convolutions") &&
      !table.contains("bare-weights")) {
    settings.push_back({find_option("bare-weights"), {"true"}, path});
  }
  return settings;
}

std::string recipe_text(const Options& options) {
  std::string text = fmt::format("format = {}\n", kRecipeFormat);
  for (const OptionSpec& option : all_options()) {
    if (option.is(kNotInRecipe) || !option.applies_to(options)) continue;
    const std::string value = recipe_value(option.get(options));
    if (!value.empty()) text += fmt::format("{} = {}\n", option.name, value);
  }
  return text;
}

std::string recipe_value(const OptionValue& value) { return std::visit(ValueWriter(), value); }

}  // namespace coppice::app
