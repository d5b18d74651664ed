#include "dist/postmortem/source_lookup.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>

namespace coppice::dist {
namespace {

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

}  // namespace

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

}  // namespace coppice::dist
