#include "dist/postmortem/stack_text.h"

#include <cxxabi.h>
#include <sys/stat.h>

#include <charconv>
#include <cstdlib>
#include <map>
#include <optional>
#include <span>

#include "base/text.h"
#include "dist/postmortem/source_lookup.h"

namespace coppice::dist {
namespace {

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

std::string hexadecimal(uint32_t number) {
  char digits[8];
  return "0x" + std::string(digits, std::to_chars(digits, digits + 8, number, 16).ptr);
}

class FrameNamer {
 public:
  explicit FrameNamer(const StackRecord& record) : record_(record) {}

  void describe(StackRecord::Frame frame, Lines& lines) {
    if (frame.file >= record_.file_count) return lines.push_back("? in no known file");
    const std::string path(record_.files[frame.file].path.view());
    const std::string binary = path.substr(path.rfind('/') + 1) + '+' + hexadecimal(frame.address);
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
