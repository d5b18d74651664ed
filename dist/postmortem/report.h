#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dist/postmortem/diagnosis.h"

namespace coppice::dist {

inline constexpr std::string_view kSpeaker = "coppice: ";

// The cause in the first line; then where that rank was, its stacks, memory and last collectives as
// far as they matter, what the other ranks were doing, and what to try.
std::string write_report(const AttemptRecord& attempt, const Diagnosis& diagnosis,
                         const std::vector<RankExit>& exits = {});

// Keeps the report in the attempt's folder, if it has one. Returns it with a line on where.
std::string keep_report(const AttemptRecord& attempt, const std::string& report);

}  // namespace coppice::dist
