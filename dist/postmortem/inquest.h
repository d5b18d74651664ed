#pragma once

#include <string>

#include "dist/postmortem/rank_state.h"

// What a failing rank does to learn about the others, through the folder that holds their states.
namespace coppice::dist {

// For a rank that has waited in vain: has the ranks of this machine that hold it up record their
// stacks. A stopped one is continued to do so.
void question_stragglers(const std::string& folder, int64_t own_rank);

// Prints the job's report and keeps it in the folder, unless another rank has done so. Either way
// it returns only when that is done, since a launcher may kill all ranks once one has ended.
void report_unless_reported(const std::string& folder, RankState& own);

}  // namespace coppice::dist
