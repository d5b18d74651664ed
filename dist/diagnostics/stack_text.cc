#include "dist/diagnostics/stack_text.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <sys/stat.h>

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/text.h"

namespace coppice::dist {
namespace {

struct SourceLine {
  std::string function;  // Mangled, or "" if it is not known.
  std::string file;      // "" without debug information.
  int line = 0;
};

// Finds the functions and lines that a program's or a library's addresses stand for. It reads that
// one file and nothing else: no separate debug files, and no servers.
class SourceLookup {
 public:
  explicit SourceLookup(const std::string& path);

  // At least one: first the functions that were inlined there, from the inside out.
  std::vector<SourceLine> at(uint64_t address) const;

 private:
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
  Dwfl_Module* module_ = nullptr;  // Null if the file cannot be read.
};

constexpr Dwfl_Callbacks kCallbacks = {
    .find_debuginfo = [](Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*,
                         GElf_Word, char**) { return -1; },
    .section_address = dwfl_offline_section_address};

std::string text_or_nothing(const char* text) { return text != nullptr ? text : ""; }

// Adds the inlined calls within `scope` that hold the address, from the inside out. Returns whether
// the function that holds them has been found. That may be nested in one that does not, as a lambda
// is.
bool find_inlined_calls(Dwarf_Die scope, Dwarf_Addr address, std::vector<Dwarf_Die>& calls) {
  Dwarf_Die child;
  for (int end = dwarf_child(&scope, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    const bool is_inlined = dwarf_tag(&child) == DW_TAG_inlined_subroutine;
    const bool holds_it = dwarf_haspc(&child, address) == 1;
    if (is_inlined && !holds_it) continue;
    if (!find_inlined_calls(child, address, calls) && !holds_it) continue;
    if (is_inlined) calls.push_back(child);
    return true;
  }
  return false;
}

std::string name_of(Dwarf_Die& function) {
  Dwarf_Attribute found;
  const char* name = dwarf_formstring(dwarf_attr_integrate(&function, DW_AT_linkage_name, &found));
  return text_or_nothing(name != nullptr ? name : dwarf_diename(&function));
}

SourceLine site_of(Dwarf_Die& call, Dwarf_Die* unit) {
  Dwarf_Attribute found;
  Dwarf_Word file = 0;
  Dwarf_Word line = 0;
  Dwarf_Files* files = nullptr;
  if (dwarf_formudata(dwarf_attr(&call, DW_AT_call_file, &found), &file) != 0 ||
      dwarf_formudata(dwarf_attr(&call, DW_AT_call_line, &found), &line) != 0 ||
      dwarf_getsrcfiles(unit, &files, nullptr) != 0) {
    return {};
  }
  return {.file = text_or_nothing(dwarf_filesrc(files, file, nullptr, nullptr)),
          .line = static_cast<int>(line)};
}

SourceLookup::SourceLookup(const std::string& path) : session_(dwfl_begin(&kCallbacks), dwfl_end) {
  if (!session_) return;
  module_ = dwfl_report_elf(session_.get(), "", path.c_str(), -1, 0, true);
  dwfl_report_end(session_.get(), nullptr, nullptr);
}

std::vector<SourceLine> SourceLookup::at(uint64_t address) const {
  std::vector<SourceLine> lines(1);
  if (module_ == nullptr) return lines;
  if (Dwfl_Line* line = dwfl_module_getsrc(module_, address)) {
    lines[0].file =
        text_or_nothing(dwfl_lineinfo(line, nullptr, &lines[0].line, nullptr, nullptr, nullptr));
  }
  Dwarf_Addr bias = 0;
  if (Dwarf_Die* unit = dwfl_module_addrdie(module_, address, &bias)) {
    std::vector<Dwarf_Die> calls;
    find_inlined_calls(*unit, address - bias, calls);
    for (Dwarf_Die& call : calls) {
      lines.back().function = name_of(call);
      lines.push_back(site_of(call, unit));
    }
  }
  lines.back().function = text_or_nothing(dwfl_module_addrname(module_, address));
  return lines;
}

using Lines = std::vector<std::string>;
using Frames = std::span<const StackRecord::Frame>;

void erase_all(std::string& text, std::string_view part) {
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos;) text.erase(at, part.size());
}

// Without parameters and template arguments, which would fill several lines.
std::string short_name(const std::string& mangled) {
  std::string name = demangled(mangled.substr(0, mangled.find_first_of(".@")));
  for (const char* noise : {"(anonymous namespace)::", "[abi:cxx11]", " const"}) {
    erase_all(name, noise);
  }
  std::string kept;
  int depth = 0;
  for (size_t i = 0; i < name.size(); ++i) {
    if (name.compare(i, 8, "operator") == 0) {  // Its brackets open nothing.
      const size_t end = name.compare(i + 8, 2, "()") == 0
                             ? i + 10
                             : std::min(name.find_first_not_of("<>=-", i + 8), name.size());
      if (depth == 0) kept.append(name, i, end - i);
      i = end - 1;
    } else if (name[i] == '<' || name[i] == '(') {
      ++depth;
    } else if (depth > 0 && (name[i] == '>' || name[i] == ')')) {
      --depth;
    } else if (depth == 0) {
      kept += name[i];
    }
  }
  return kept;
}

class FrameNamer {
 public:
  explicit FrameNamer(const StackRecord& record) : record_(record) {}

  void describe(StackRecord::Frame frame, Lines& lines) {
    if (frame.file >= record_.file_count) return lines.push_back("? in no known file");
    const std::string path(record_.files[frame.file].path.view());
    const std::string binary =
        fmt::format("{}+{:#x}", path.substr(path.rfind('/') + 1), frame.address);
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 || status.st_mtime != record_.files[frame.file].modified) {
      return lines.push_back(fmt::format("? in {}, which has changed since", binary));
    }
    for (SourceLine& source : lookups_.try_emplace(path, path).first->second.at(frame.address)) {
      // The standard library's wrappers would be half of every stack.
      if (source.file.find("/include/c++/") != std::string::npos) continue;
      for (const char* root : {"/proc/self/cwd/", "./"}) {  // As Bazel's compiler sees them.
        if (source.file.starts_with(root)) source.file.erase(0, std::strlen(root));
      }
      const std::string name = source.function.empty() ? "?" : short_name(source.function);
      lines.push_back(source.file.empty()
                          ? fmt::format("{} in {}", name, binary)
                          : fmt::format("{} at {}:{}", name, source.file, source.line));
    }
  }

 private:
  const StackRecord& record_;
  std::map<std::string, SourceLookup> lookups_;
};

// How often the first `period` frames occur in a row.
size_t repeats_at_start(Frames frames, size_t period) {
  const auto same = std::ranges::mismatch(frames.subspan(period), frames).in2 - frames.begin();
  return 1 + same / period;
}

Lines describe_frames(Frames frames, FrameNamer& namer) {
  constexpr size_t kLongestCycle = 12;
  const bool is_cut_short = frames.size() == StackRecord::kMaxFrames;
  Lines lines;
  while (!frames.empty()) {
    size_t period = 1;
    size_t repeats = 1;
    for (size_t length = 1; length <= std::min(kLongestCycle, frames.size() / 3); ++length) {
      if (repeats > 1 || repeats_at_start(frames, length) < 3) continue;
      period = length;
      repeats = repeats_at_start(frames, length);
    }
    for (const StackRecord::Frame frame : frames.first(period)) namer.describe(frame, lines);
    if (repeats > 1) {
      lines.push_back(fmt::format("... and {} more times, recursively", repeats - 1));
    }
    frames = frames.subspan(period * repeats);
  }
  if (is_cut_short) lines.push_back("... and outer calls that were not recorded");
  // What started the program or the thread is the same in every stack.
  const auto start = std::ranges::find_if(lines, [](const std::string& line) {
    return line.starts_with("main ") || line.starts_with("execute_native_thread_routine ") ||
           line.starts_with("pthread_create::");
  });
  if (start != lines.end()) lines.erase(start + (start->starts_with("main ") ? 1 : 0), lines.end());
  return lines;
}

}  // namespace

std::string demangled(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : name;
}

Lines describe_stacks(const StackRecord& record) {
  struct Group {
    std::string name;
    Frames frames;
    int threads = 1;
  };
  std::vector<Group> groups;
  for (const StackRecord::Thread& thread : std::span(record.threads, record.thread_count)) {
    const Frames frames(thread.frames, thread.frame_count);
    if (thread.name.view() == "watchdog" && record.reason != StackReason::kCrashed) continue;
    const auto same = std::ranges::find_if(
        groups, [&](const Group& group) { return std::ranges::equal(group.frames, frames); });
    if (thread.is_main != 0) {
      groups.insert(groups.begin(), {"the main thread", frames});
    } else if (same == groups.end()) {
      groups.push_back({fmt::format(R"(thread "{}")", thread.name.view()), frames});
    } else {
      ++same->threads;
    }
  }
  FrameNamer namer(record);
  Lines lines;
  for (const Group& group : groups) {
    const std::string others = fmt::format(" and {} more", group.threads - 1);
    lines.push_back(fmt::format("Stack of {}{}:", group.name, group.threads > 1 ? others : ""));
    for (const std::string& line : describe_frames(group.frames, namer))
      lines.push_back("  " + line);
  }
  return lines;
}

}  // namespace coppice::dist
