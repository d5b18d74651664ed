// The members of OptionSpec that turn words into values, and read values back.

#include <charconv>

#include "apps/options/settings.h"
#include "base/text.h"

namespace coppice::app {
namespace {

std::string plain_number(double value) {
  const bool is_whole = value == static_cast<double>(static_cast<int64_t>(value));
  return is_whole ? std::to_string(static_cast<int64_t>(value)) : shortest_decimal(value);
}

template <class Number>
Number parse_number(const OptionSpec& spec, const std::string& word, const std::string& where) {
  Number number{};
  const char* end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(word.data() + word.starts_with('+'), end, number);
  if (error == std::errc::invalid_argument || stop != end) {
    refuse_fmt("{}: '{}' is not {}", where, word,
               std::is_integral_v<Number> ? "a whole number. Write digits alone, such as 128."
                                          : "a number. Write one such as 0.1 or 1e-4.");
  }
  const auto size = static_cast<double>(number);
  if (error != std::errc() || !(size >= spec.least && size <= spec.most)) {
    refuse_fmt("{}: {} is out of range. Give a value from {} to {}.", where, word,
               plain_number(spec.least), plain_number(spec.most));
  }
  return number;
}

std::string parse_text(const OptionSpec& spec, const std::string& given, const std::string& where) {
  const bool has_choices = spec.value.find('|') != std::string_view::npos;
  std::string word = has_choices ? lower_case(given) : given;
  const bool is_a_choice =
      word.find('|') == std::string::npos &&
      fmt::format("|{}|", spec.value).find(fmt::format("|{}|", word)) != std::string::npos;
  if (has_choices && !is_a_choice) {
    refuse_fmt("{}: '{}' is not allowed. Give one of {}.", where, given, spec.value);
  }
  if (word.empty() || word.find('\0') != std::string::npos) {
    refuse_fmt("{}: the value is empty or is not text. Give one, or leave the option out.", where);
  }
  return word;
}

}  // namespace

void OptionSpec::set(Options& options, const std::vector<std::string>& words,
                     const std::string& where) const {
  if (words.empty()) refuse_fmt("{}: needs a value: {}", where, value);
  if (words.size() > 1 && !is_list() && !is_list_of_names()) {
    refuse_fmt("{}: takes one value, not a list", where);
  }
  const std::string word = join(words, ",");
  const auto store = [&]<class T>(T Options::* field) {
    if constexpr (std::is_same_v<T, bool>) {
      if (word != "true" && word != "false") {
        refuse_fmt("{}: '{}' is not allowed. Give true or false.", where, word);
      }
      options.*field = word == "true";
    } else if constexpr (std::is_same_v<T, double> || std::is_same_v<T, std::optional<double>>) {
      options.*field = parse_number<double>(*this, word, where);
    } else if constexpr (std::is_same_v<T, std::string>) {
      options.*field = parse_text(*this, word, where);
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      (options.*field).clear();
      for (const std::string& item : words) {
        (options.*field).push_back(parse_number<double>(*this, item, where));
      }
    } else {
      options.*field = parse_number<int64_t>(*this, word, where);
    }
  };
  std::visit(store, member);
}

OptionValue OptionSpec::get(const Options& options) const {
  const auto read = [&]<class T>(T Options::* field) -> OptionValue {
    const T& stored = options.*field;
    if constexpr (requires { stored.has_value(); }) {
      return stored ? OptionValue(*stored) : OptionValue();
    } else if constexpr (requires { stored.empty(); }) {
      return stored.empty() ? OptionValue() : OptionValue(stored);
    } else {
      return stored;
    }
  };
  return std::visit(read, member);
}

}  // namespace coppice::app
