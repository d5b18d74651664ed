#pragma once

#include <string>
#include <vector>

#include "apps/cli/options.h"
#include "apps/run/rank.h"
#include "apps/run/run_folder.h"
#include "apps/run/run_state.h"

// A run knows what it reads by the contents. A path may come to hold something else, and may do so
// on one machine only.
namespace coppice::app {

// The files that the options name, apart from the data: "weights", "masks", and for each level that
// follows another run, "like.N" or "masks-of.N".
Digests digests_of_inputs(const Options& options);
// The file behind one of those names. Throws InputError unless it still has its digest.
std::string unchanged_input(const Options& options, const Digests& digests,
                            const std::string& name);
// Throws InputError for an input that both have, and that differs.
void require_same_inputs(const Digests& before, const Digests& now, const std::string& run);
// A collective. Every rank throws unless all have read the same.
void require_same_inputs_on_all_ranks(const Rank& rank, const Digests& digests,
                                      const std::string& data_checksum = "");

// What is wrong with the level's files, starting with a file's name, or "".
std::string damage_to_level(const RunFolder& run, const LevelResult& level);
// Throws InputError for the first of these that is damaged or missing.
void require_intact_levels(const RunFolder& run, const std::vector<LevelResult>& levels);
// The same for the level that this file is in, if it is in one that levels.csv lists.
void require_intact(const std::string& file);

// The name of the digest of an app's own code. Only the same version of Coppice compares it, since
// another may trace the same code differently.
std::string program_key();

}  // namespace coppice::app
