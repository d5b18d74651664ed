#include "apps/cli/launch_flags.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "apps/cli/command_line.h"
#include "apps/cli/options.h"
#include "apps/cli/parser.h"
#include "apps/cli/settings.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"
#include "dist/rendezvous/membership.h"
#include "dist/system/environment.h"

namespace coppice::app {
namespace {

struct Given {
  int number(int least, int most) const { return number_from(value, least, most); }
  int number_from(const std::string& text, int least, int most) const {
    const std::optional<int> parsed = dist::number_in(text, least, most);
    if (!parsed) {
      refuse_fmt("{}: '{}' is not a whole number from {} to {}.", flag, text, least, most);
    }
    return *parsed;
  }

  std::string flag;
  std::string value;
};

struct Draft : LaunchRequest {
  bool is_standalone = false;
  std::optional<Given> endpoint;
};

struct LaunchFlag {
  std::string_view name;
  std::string_view value;  // Empty for a switch.
  std::string_view help;   // Empty for one that is accepted only so that torchrun's lines work.
  void (*take)(Draft&, const Given&);
};

void take_ranks(Draft& draft, const Given& given) {
  const bool is_word = given.value == "auto" || given.value == "cpu" || given.value == "gpu";
  draft.ranks_word = is_word ? given.value : "";
  if (!is_word) draft.options.ranks = given.number(1, dist::kMaxRanks);
}

void take_nodes(Draft& draft, const Given& given) {
  const std::vector<std::string> bounds = split(given.value, ':');
  if (bounds.size() > 2) refuse_fmt("{} {}: give N or MIN:MAX.", given.flag, given.value);
  draft.options.nodes = given.number_from(bounds.front(), 1, dist::kMaxRanks);
  draft.options.max_nodes = given.number_from(bounds.back(), draft.options.nodes, dist::kMaxRanks);
  draft.is_node_count_given = true;
}

void take_endpoint(dist::LaunchOptions& options, const Given& given) {
  constexpr int kUsualPort = 29400;
  const size_t colon = given.value.rfind(':');
  options.address = given.value.substr(0, colon);
  if (colon != std::string::npos) {
    const int least = options.has_several_nodes() ? 1 : 0;
    options.port = given.number_from(given.value.substr(colon + 1), least, UINT16_MAX);
  } else if (options.has_several_nodes()) {
    options.port = kUsualPort;
  }
}

void take_settings(Draft& draft, const Given& given) {
  for (const std::string& setting : split(given.value, ',')) {
    const std::vector<std::string> parts = split(setting, '=');
    const std::string name = parts.size() == 2 ? parts[0] : "";
    if (name != "timeout" && name != "join_timeout" && name != "last_call_timeout") {
      refuse_fmt("{}: '{}' is not known. Only timeout=SECONDS and last_call_timeout=SECONDS are.",
                 given.flag, setting);
    }
    (name == "last_call_timeout" ? draft.options.last_call : draft.options.join_timeout) =
        std::chrono::seconds(given.number_from(parts[1], 1, 1'000'000));
  }
}

void take_backend(Draft&, const Given& given) {
  if (given.value != "c10d" && given.value != "static") {
    refuse_fmt(
        "{} {}: the nodes meet at --rdzv-endpoint, with no outside service. Leave the flag out.",
        given.flag, given.value);
  }
}

// clang-format off
constexpr auto kFlags = std::to_array<LaunchFlag>({
    {"nproc-per-node", "N", "Ranks on this machine; or gpu, cpu or auto to count those (default: 1)",
     take_ranks},
    {"nnodes", "N", "Machines, each with a launcher; or MIN:MAX if they come and go (default: 1)",
     take_nodes},
    {"node-rank", "N", "This machine's number, from 0 (default: by order of arrival)",
     [](Draft& d, const Given& g) { d.options.node = g.number(0, dist::kMaxRanks - 1); }},
    {"master-addr", "HOST", "Where node 0 is (default: 127.0.0.1)",
     [](Draft& d, const Given& g) { d.options.address = g.value; }},
    {"master-port", "PORT", "Its port (default: a free one, or 29500 for several nodes)",
     [](Draft& d, const Given& g) { d.options.port = g.number(0, UINT16_MAX); }},
    {"rdzv-endpoint", "HOST:PORT", "Both at once (default port: 29400)",
     [](Draft& d, const Given& g) { d.endpoint = g; }},
    {"rdzv-id", "TEXT", "Names the job; a node with another name is turned away",
     [](Draft& d, const Given& g) { d.options.job_name = g.value; }},
    {"rdzv-conf", "timeout=SECONDS", "How long the nodes wait for each other (default: 900)",
     take_settings},
    {"standalone", "", "One machine, and a free port",
     [](Draft& d, const Given&) { d.is_standalone = d.is_node_count_given = true; }},
    {"max-restarts", "N", "Times to start all ranks again after a failure (default: 0)",
     [](Draft& d, const Given& g) { d.options.max_restarts = g.number(0, 1'000'000); }},
    {"log-dir", "FOLDER", "For each rank's log (default: a temporary one, kept after a failure)",
     [](Draft& d, const Given& g) { d.options.log_folder = g.value; }},
    {"interface", "NAME", "For traffic between machines (default: the one that leads to node 0)",
     [](Draft& d, const Given& g) { d.options.interface = g.value; }},
    {"help", "", "", [](Draft& d, const Given&) { d.asks_for_help = true; }},
    {"rdzv-backend", "NAME", "", take_backend},
    {"no-python", "", "", [](Draft&, const Given&) {}},
    {"monitor-interval", "SECONDS", "", [](Draft&, const Given&) {}},
    {"start-method", "NAME", "", [](Draft&, const Given&) {}},  // Only for Python functions.
    {"tee", "STREAMS", "", [](Draft&, const Given&) {}},        // All output is shown and logged.
});

// The rest of torchrun's flags, and what to do without each.
struct Absent {
  std::string_view name;
  std::string_view advice;
};

constexpr std::string_view kOnOutput =
    "Every rank's output is both shown and kept in --log-dir. Leave it out, and filter or "
    "redirect the output in the shell.";
constexpr auto kAbsentFlags = std::to_array<Absent>({
    {"redirects", kOnOutput},
    {"local-ranks-filter", kOnOutput},
    {"duplicate-stdout-filters", kOnOutput},
    {"duplicate-stderr-filters", kOnOutput},
    {"logs-specs", kOnOutput},
    {"event-log-handler", kOnOutput},
    {"role", "All ranks have one role, named default. Leave it out."},
    {"local-addr", "A node offers the address that leads to node 0. Leave it out, or choose "
                   "another network with --interface NAME."},
    {"module", "It runs any program. Write `python -m MODULE` as that."},
    {"run-path", "It runs any program. Write `python SCRIPT` as that."},
    {"numa-binding", "It binds no rank. Leave it out, or start the program through numactl."},
    {"signals-to-handle", "SIGINT, SIGTERM, SIGUSR1 and SIGUSR2 are always passed on. Leave it out."},
    {"shutdown-timeout", "Ranks that are asked to stop may take their time. Leave it out."},
    {"virtual-local-rank", "Every rank sees all GPUs, and chooses by LOCAL_RANK. Leave it out."},
});
// clang-format on

[[noreturn]] void refuse_absent(const std::string& written, const Absent& flag) {
  refuse_fmt("{}: torchrun has this setting, but 'launch' does not. {}", written, flag.advice);
}

Given variable_for(std::string_view flag) {
  std::string name = "PET_";
  for (const char letter : flag)
    name += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  return {name, dist::variable(name.c_str())};
}

void take_variables(Draft& draft, std::set<std::string_view> typed) {
  if (draft.is_standalone) typed.insert({"nnodes", "node-rank"});
  if (typed.contains("master-addr") || typed.contains("master-port")) typed.insert("rdzv-endpoint");
  for (const LaunchFlag& flag : kFlags) {
    const Given given = variable_for(flag.name);
    const bool is_off = given.value.empty() || (flag.value.empty() && given.value == "0");
    if (!is_off && !typed.contains(flag.name)) flag.take(draft, given);
  }
  for (const Absent& flag : kAbsentFlags) {
    const Given given = variable_for(flag.name);
    if (!given.value.empty() && given.value != "0") refuse_absent(given.flag, flag);
  }
}

LaunchRequest finish(Draft draft) {
  if (draft.asks_for_help) return draft;
  if (draft.command.empty()) {
    refuse_input("launch: name a program, as in `launch --nproc-per-node 2 -- PROGRAM ARGUMENTS`.");
  }
  if (draft.endpoint && !draft.endpoint->value.empty()) {
    take_endpoint(draft.options, *draft.endpoint);
  }
  if (draft.is_standalone) {
    if (draft.options.has_several_nodes()) {
      refuse_input("--standalone: means one machine. Leave it or --nnodes out.");
    }
    draft.options.port = 0;
  }
  return draft;
}

[[noreturn]] void refuse_flag(const std::string& written) {
  const std::string name =
      written == "-m" ? "--module" : (written == "-r" ? "--redirects" : written);
  for (const Absent& flag : kAbsentFlags) {
    if (fmt::format("--{}", flag.name) == name) refuse_absent(written, flag);
  }
  std::vector<std::string> names;
  names.reserve(kFlags.size());
  for (const LaunchFlag& flag : kFlags) names.push_back(fmt::format("--{}", flag.name));
  refuse_fmt("{}: is not a flag of 'launch'. The program's own flags go after its name.{}", written,
             suggest(name, names));
}

// Each changes the draft when it is met, and joins `typed`.
std::vector<Flag> flags_of(Draft& draft, std::set<std::string_view>& typed) {
  std::vector<Flag> flags;
  for (const LaunchFlag& flag : kFlags) {
    const std::string name = fmt::format("--{}", flag.name);
    const auto take = [&, name](const std::vector<std::string>& words) {
      if (flag.value.empty() && !words.empty()) refuse_fmt("{}: takes no value.", name);
      if (!flag.value.empty() && words.empty())
        refuse_fmt("{}: needs a value: {}.", name, flag.value);
      flag.take(draft, {name, join(words, "")});
      typed.insert(flag.name);
    };
    const bool has_short_form = flag.name == "help" || flag.name == "tee";
    flags.push_back({has_short_form ? fmt::format("-{},{}", flag.name[0], name) : name,
                     flag.value.empty() ? Flag::Values::kNone : Flag::Values::kOne, take,
                     flag.help.empty() ? "" : "Flags", std::string(flag.value),
                     std::string(flag.help)});
  }
  return flags;
}

}  // namespace

LaunchRequest parse_launch_flags(const std::vector<std::string>& arguments) {
  Draft draft;
  std::set<std::string_view> typed;
  draft.command =
      parse_flags(flags_of(draft, typed), arguments, Operands::kEndTheFlags, refuse_flag);
  if (!draft.asks_for_help) take_variables(draft, std::move(typed));
  return finish(std::move(draft));
}

std::string launch_help(const std::string& program) {
  Draft draft;
  std::set<std::string_view> typed;
  return help_heading(program, Command::kLaunch) + help_of(flags_of(draft, typed));
}

}  // namespace coppice::app
